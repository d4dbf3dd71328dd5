#pragma once

#include <functional>
#include <span>

#include "caller/object.hpp"
#include "fibers/fibers.hpp"
#include "transport/event_loop.hpp"

namespace troupe::detail {

/// Waits that suspend a fiber, and block a thread only if it runs none. Needs the lock.
class Waits {
 public:
  Waits(EventLoop& loop, Fibers& fibers) : loop_{loop}, fibers_{fibers} {}

  /// Returns true once `done`, or false at the deadline. A fiber is woken by one of `wakers` or by
  /// Fibers::wake. Throws Disconnected, Cancelled in a cancelled task, and LimitExceeded in one continuation
  /// too many.
  bool until(const std::function<bool()>& done, Time deadline, std::span<const ObjectRef> wakers = {},
             std::size_t wakers_needed = 1);

  /// Returns once `count` of the objects have settled, or at the deadline. Throws as `until` does. It scans
  /// them again only when enough more may have settled.
  void until_settled(std::span<const ObjectRef> objects, std::size_t count, Time deadline);

  void wake_waiters(Object& object);

 private:
  EventLoop& loop_;
  Fibers& fibers_;
  std::uint64_t wakes_ = 0;  ///< At least one for each object that has settled.
  std::uint64_t scans_ = 0;
};

}  // namespace troupe::detail
