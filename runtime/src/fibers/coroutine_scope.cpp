#include "fibers/coroutine_scope.hpp"

#include "fibers/latch.hpp"
#include "transport/event_loop.hpp"

namespace troupe::detail {

std::function<void()> CoroutineScope::add(std::coroutine_handle<> coroutine, ObjectId awaited) {
  ++unfinished_;
  suspended_[++last_id_] = {coroutine, awaited, fibers_.loop().now()};
  return [weak = weak_from_this(), id = last_id_] {
    if (const std::shared_ptr<CoroutineScope> scope = weak.lock()) scope->resume(id);
  };
}

void CoroutineScope::resume_all() {
  while (!suspended_.empty()) resume(suspended_.begin()->first);
}

void CoroutineScope::resume(std::uint64_t id) {
  const auto entry = suspended_.extract(id);
  if (!entry) return;
  const auto job = [this, coroutine = entry.mapped().coroutine] {
    call_.on_resume(false);
    {
      const EventLoop::Unlocked unlocked{fibers_.loop()};
      coroutine.resume();
    }
    call_.on_suspend(false);
    if (--unfinished_ == 0 && joiner_ != nullptr) joiner_->open();
  };
  fibers_.post(job, &call_);
}

void CoroutineScope::join() {
  if (unfinished_ == 0) return;
  Latch all_finished{fibers_};
  joiner_ = &all_finished;
  all_finished.wait();
  joiner_ = nullptr;
}

}  // namespace troupe::detail
