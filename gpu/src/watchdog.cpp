#include <troupe/gpu/watchdog.hpp>

#include <fmt/core.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <tuple>
#include <utility>

#include "number_variable.hpp"

namespace troupe::gpu {
namespace {

constexpr std::chrono::milliseconds tick{100};
constexpr unsigned default_grace_seconds = 30;
constexpr unsigned longest_grace_seconds = 1'000'000;

/// It runs no exit handler, since CUDA's would hang too. A full pipe must not hold it up either.
[[noreturn]] void end_process(const char* action, std::chrono::milliseconds lasted, bool after_failure) {
  const std::string message = fmt::format(
      "troupe: process {} has been stuck for {} s while {}{}, so it is ended. If the GPU is only slow, raise "
      "TROUPE_STUCK_CALL_GRACE.\n",
      getpid(), lasted.count() / 1000, action, after_failure ? ", after an earlier failure" : "");
  pollfd errors{.fd = STDERR_FILENO, .events = POLLOUT, .revents = 0};
  if (poll(&errors, 1, 1000) > 0) std::ignore = write(STDERR_FILENO, message.data(), message.size());
  _exit(EXIT_FAILURE);
}

}  // namespace

Watchdog::Call::Call(Watchdog& watchdog, const char* action) : watchdog_{watchdog}, action_{action} {
  const std::scoped_lock lock{watchdog_.mutex_};
  watchdog_.calls_.push_back(this);
}

Watchdog::Call::~Call() {
  const std::scoped_lock lock{watchdog_.mutex_};
  std::erase(watchdog_.calls_, this);
}

Watchdog::FailureCheck::FailureCheck(Watchdog& watchdog, std::function<bool()> has_failed)
    : watchdog_{watchdog}, has_failed_{std::move(has_failed)} {
  const std::scoped_lock lock{watchdog_.mutex_};
  watchdog_.failure_checks_.push_back(this);
}

Watchdog::FailureCheck::~FailureCheck() {
  const std::scoped_lock lock{watchdog_.mutex_};
  std::erase(watchdog_.failure_checks_, this);
}

Watchdog::Watchdog()
    : grace_{std::chrono::seconds{read_number_variable("TROUPE_STUCK_CALL_GRACE", longest_grace_seconds)
                                      .value_or(default_grace_seconds)}} {
  calls_.reserve(16);  // A training step allocates nothing.
}

void Watchdog::start(std::chrono::milliseconds timeout) {
  const std::scoped_lock lock{mutex_};
  timeout_ = std::max(timeout_, timeout);
  if (!thread_.joinable()) thread_ = std::jthread{[this](const std::stop_token& stop) { keep_watch(stop); }};
}

void Watchdog::note_timeout(std::chrono::milliseconds waited) {
  const std::scoped_lock lock{mutex_};
  if (thread_.joinable() && waited >= timeout_) gpu_is_hung_ = true;
}

// Counting ticks spares each call a look at the clock, and leaves out time in which the process was stopped.
void Watchdog::keep_watch(const std::stop_token& stop) {
  std::unique_lock lock{mutex_};
  while (!sleeper_.wait_for(lock, stop, tick, [&] { return stop.stop_requested(); })) {
    if (calls_.empty()) continue;
    const bool failed = gpu_is_hung_ || std::ranges::any_of(failure_checks_, [](const FailureCheck* check) {
                          return check->has_failed_();
                        });
    for (Call* call : calls_) {
      call->lasted_ += tick;
      if (failed) call->lasted_since_failure_ += tick;
      if (call->lasted_ - grace_ > timeout_ || call->lasted_since_failure_ > grace_) {
        end_process(call->action_, call->lasted_, failed);
      }
    }
  }
}

}  // namespace troupe::gpu
