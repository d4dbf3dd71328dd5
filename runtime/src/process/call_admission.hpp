#pragma once

#include "caller/call_table.hpp"
#include "fibers/fibers.hpp"
#include "hosting/driver.hpp"
#include "transport/event_loop.hpp"

namespace troupe::detail {

/// Decides whether a process may make another call: not past its limit, and not while it shuts down. Needs
/// the lock.
class CallAdmission {
 public:
  CallAdmission(EventLoop& loop, const CallTable& calls, const Fibers& fibers, CallLimit limit)
      : loop_{loop}, calls_{calls}, fibers_{fibers}, limit_{limit} {}

  /// Returns once a new call may be made. Throws Disconnected, or LimitExceeded if the limit says so.
  /// Continuations are always let in, because the calls that fill the queue may be waiting for them.
  void admit();
  /// Keeps replies flowing while a thread makes many calls without waiting for any.
  void count_call();

  void refuse_calls();
  /// Refuses new calls, and waits for the unfinished ones and their continuations. False if some are left.
  bool drain(Time deadline);

  /// Wakes the threads that may go on now.
  void run_deferred() {
    if ((awaiting_room_ > 0 && has_room()) || (draining_ && is_drained())) loop_.changed();
  }

 private:
  [[nodiscard]] bool has_room() const { return calls_.size() < limit_.most; }
  [[nodiscard]] bool is_drained() const;

  EventLoop& loop_;
  const CallTable& calls_;
  const Fibers& fibers_;
  const CallLimit limit_;
  int awaiting_room_ = 0;
  unsigned calls_made_ = 0;
  bool draining_ = false;
};

}  // namespace troupe::detail
