#include "process/waits.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace troupe::detail {
namespace {

/// A stack is two mappings, and Linux allows a process 65,530 by default.
constexpr std::size_t most_waiting_continuations = 30'000;

}  // namespace

bool Waits::until(const std::function<bool()>& done, Time deadline, std::span<const ObjectRef> wakers) {
  Fiber* fiber = fibers_.current();
  if (fiber == nullptr) {
    loop_.wait([&] { return done() || loop_.disconnection(); }, deadline);
  }
  while (!done()) {
    loop_.check_connected();
    if (fiber == nullptr) return false;
    if (const Occupant* task = fibers_.occupant(); task != nullptr && task->cancelled()) {
      throw Cancelled{"it was cancelled"};
    }
    if (loop_.reached(deadline)) {
      loop_.poll();  // A loop of waits with no time to spare must still see its replies.
      return done();
    }
    if (fibers_.unfinished() > most_waiting_continuations && fibers_.occupant() == nullptr) {
      throw LimitExceeded{fmt::format("{} continuations are waiting at once, which is the limit",
                                      most_waiting_continuations)};
    }
    for (const ObjectRef& object : wakers) {
      auto& sleepers = object->sleepers;
      if (std::ranges::find(sleepers, fiber) == sleepers.end()) sleepers.push_back(fiber);
    }
    fibers_.suspend(deadline, deadline != never && !wakers.empty());
  }
  return true;
}

void Waits::wake_waiters(Object& object) {
  for (Fiber* fiber : object.sleepers) fibers_.wake(fiber);
  object.sleepers.clear();
  loop_.changed();
}

}  // namespace troupe::detail
