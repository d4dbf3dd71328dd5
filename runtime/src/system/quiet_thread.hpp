#pragma once

#include <pthread.h>

#include <csignal>
#include <thread>
#include <utility>

namespace troupe::detail {

/// Starts a named thread on which none of the host program's signals are delivered.
template <class Work>
std::thread quiet_thread(const char* name, Work work) {
  return std::thread{[name, work = std::move(work)]() mutable {
    sigset_t blocked;
    sigfillset(&blocked);
    for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
    pthread_setname_np(pthread_self(), name);
    work();
  }};
}

}  // namespace troupe::detail
