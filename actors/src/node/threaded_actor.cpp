#include "node/threaded_actor.hpp"

#include <utility>

#include "system/quiet_thread.hpp"

namespace troupe::detail {

ThreadedActor::~ThreadedActor() {
  {
    const std::lock_guard lock{mutex_};
    stopping_ = true;
  }
  has_input_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void ThreadedActor::deliver(const Frame& frame) {
  if (!thread_.joinable()) thread_ = quiet_thread("troupe-disk", [this] { run(); });
  const std::lock_guard lock{mutex_};
  append_frame(input_, frame);
  has_input_.notify_one();
}

std::string ThreadedActor::take_output() {
  const std::lock_guard lock{mutex_};
  return std::exchange(output_, {});
}

void ThreadedActor::transmit(const Frame& frame) {
  const std::lock_guard lock{mutex_};
  if (output_.empty()) bell_.ring();
  append_frame(output_, frame);
}

void ThreadedActor::run() {
  while (true) {
    std::unique_lock lock{mutex_};
    has_input_.wait_until(lock, std::min(alarm_, now() + std::chrono::hours{1}),
                          [&] { return stopping_ || !input_.empty(); });
    if (stopping_) return;
    const std::string frames = std::exchange(input_, {});
    lock.unlock();
    std::string_view rest = frames;
    while (const std::optional<Frame> frame = take_frame(rest)) logic_->on_frame(*frame);
    if (now() < alarm_) continue;
    alarm_ = never;
    logic_->on_time();
  }
}

}  // namespace troupe::detail
