#include "process/waits.hpp"

#include <algorithm>
#include <utility>

namespace troupe::detail {

bool Waits::until(const std::function<bool()>& done, Time deadline, std::span<const ObjectRef> wakers,
                  std::size_t wakers_needed) {
  Fiber* fiber = fibers_.current();
  if (fiber == nullptr) {
    loop_.wait([&] { return done() || loop_.disconnection(); }, deadline);
  }
  for (bool first_time = true; !done(); first_time = false) {
    loop_.check_connected();
    if (fiber == nullptr) return false;
    if (const FiberCall* task = fibers_.fiber_call(); task != nullptr && task->cancelled()) {
      throw Cancelled{"it was cancelled"};
    }
    if (loop_.reached(deadline)) {
      loop_.poll();  // A loop of waits with no time to spare must still see its replies.
      return done();
    }
    fibers_.check_room_to_wait();
    // An object clears its sleepers when it wakes them. A single object, such as a stream, may wake this
    // fiber many times. In a wait for several, each object wakes it at most once.
    const bool must_register = first_time || wakers.size() == 1;
    for (const ObjectRef& object : wakers.first(must_register ? wakers.size() : 0)) {
      auto& sleepers = object->sleepers;
      if (std::ranges::find(sleepers, fiber) == sleepers.end()) sleepers.push_back(fiber);
    }
    FiberCall* call = wakers.empty() ? nullptr : fibers_.fiber_call();
    const ObjectWait wait{wakers, wakers_needed, call != nullptr ? loop_.now() : Time{}};
    if (call != nullptr) call->object_waits.push_back(&wait);
    fibers_.suspend(deadline, deadline != never && !wakers.empty());
    if (call != nullptr) std::erase(call->object_waits, &wait);
  }
  return true;
}

void Waits::until_settled(std::span<const ObjectRef> objects, std::size_t count, Time deadline) {
  while (true) {
    std::size_t missing = count;
    bool any_repeated = false;
    ++scans_;
    for (std::size_t i = 0; i < objects.size() && missing > 0; ++i) {
      Object& object = *objects[i];
      if (object.settled) --missing;
      if (!object.settled && object.last_scan == scans_) any_repeated = true;
      object.last_scan = scans_;
    }
    if (missing == 0) return;
    // Looking again is pointless until that many more objects have settled, be they these or others.
    const std::uint64_t enough = wakes_ + (any_repeated ? 1 : missing);
    if (!until([&] { return wakes_ >= enough; }, deadline, objects, count) || loop_.now() >= deadline) return;
  }
}

void Waits::wake_waiters(Object& object) {
  ++wakes_;
  for (Fiber* fiber : object.sleepers) fibers_.wake(fiber);
  object.sleepers.clear();
  loop_.changed();
}

}  // namespace troupe::detail
