#include "process/call_admission.hpp"

#include <fmt/core.h>

namespace troupe::detail {
namespace {

constexpr unsigned calls_per_poll = 64;

}  // namespace

void CallAdmission::admit() {
  loop_.check_connected();
  if ((has_room() && !draining_) || fibers_.current() != nullptr) return;
  if (limit_.refuse) {
    loop_.poll();  // Answers may have come that nobody has taken in.
  } else {
    ++awaiting_room_;
    loop_.wait([&] { return has_room() || draining_ || loop_.disconnection(); }, never);
    --awaiting_room_;
  }
  loop_.check_connected();
  if (draining_) throw Disconnected{"the runtime is shutting down"};
  if (has_room()) return;
  throw LimitExceeded{
      fmt::format("the queue is full: {} calls are unfinished, and `max_unfinished_calls` is {}",
                  calls_.size(), limit_.most)};
}

bool CallAdmission::is_drained() const {
  return calls_.empty() && !fibers_.has_next() && fibers_.unfinished() == 0;
}

void CallAdmission::refuse_calls() {
  draining_ = true;
  loop_.changed();
}

bool CallAdmission::drain(Time deadline) {
  refuse_calls();
  if (loop_.disconnection()) return is_drained();
  return loop_.wait([&] { return is_drained() || loop_.disconnection(); }, deadline) &&
         !loop_.disconnection();
}

void CallAdmission::count_call() {
  if (++calls_made_ % calls_per_poll == 0) loop_.poll();
}

}  // namespace troupe::detail
