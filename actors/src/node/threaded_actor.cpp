#include "node/threaded_actor.hpp"

#include <utility>

#include "system/quiet_thread.hpp"

namespace troupe::detail {

ThreadedActor::~ThreadedActor() {
  {
    const std::lock_guard lock{mutex_};
    stopping_ = true;
  }
  wakeup_.notify();
  if (thread_.joinable()) thread_.join();
}

void ThreadedActor::deliver(const Frame& frame) {
  if (!thread_.joinable()) thread_ = quiet_thread("troupe-disk", [this] { run(); });
  const std::lock_guard lock{mutex_};
  if (input_.empty()) wakeup_.notify();
  append_frame(input_, frame);
}

void ThreadedActor::transmit(const Frame& frame) {
  if (!rings_.send(frame)) route_(frame);
}

void ThreadedActor::run() {
  while (true) {
    rings_.wait(alarm_);
    std::unique_lock lock{mutex_};
    if (stopping_) return;
    const std::string frames = std::exchange(input_, {});
    lock.unlock();
    std::string_view rest = frames;
    while (const std::optional<Frame> frame = take_frame(rest)) logic_->on_frame(*frame);
    rings_.receive(*logic_);
    if (now() < alarm_) continue;
    alarm_ = never;
    logic_->on_time();
  }
}

}  // namespace troupe::detail
