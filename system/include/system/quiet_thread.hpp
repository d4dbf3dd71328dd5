#pragma once

#include <troupe/runtime/error.hpp>

#include <pthread.h>

#include <csignal>
#include <string>
#include <system_error>
#include <thread>
#include <utility>

namespace troupe::detail {

/// While this lives, the calling thread takes no signal but faults. Threads that it starts meanwhile inherit
/// that signal mask.
class SignalsHeld {
 public:
  SignalsHeld() {
    sigset_t blocked;
    sigfillset(&blocked);
    for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_BLOCK, &blocked, &before_);
  }
  SignalsHeld(const SignalsHeld&) = delete;
  SignalsHeld& operator=(const SignalsHeld&) = delete;
  ~SignalsHeld() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

/// Starts a named thread on which none of the host program's signals are delivered, or throws IoError.
template <class Work>
std::thread quiet_thread(const char* name, Work work) try {
  const SignalsHeld from_its_first_instruction;
  return std::thread{[name, work = std::move(work)]() mutable {
    pthread_setname_np(pthread_self(), name);
    work();
  }};
} catch (const std::system_error& error) {
  throw IoError{std::string{"cannot start the thread "} + name + ": " + error.what()};
}

}  // namespace troupe::detail
