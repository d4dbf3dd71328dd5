#pragma once

#include <algorithm>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "protocol/environment.hpp"
#include "system/posix.hpp"

namespace troupe::detail {

/// Runs a system actor that blocks on a thread of its own, for a node that does not use CAF. The thread
/// starts with the first message.
class ThreadedActor final : private Transport, private Clock {
 public:
  using Factory = std::function<std::unique_ptr<Receiver>(Transport&, Clock&)>;

  /// Rings `bell` when there is something to take.
  ThreadedActor(Address self, const Factory& make, const Bell& bell)
      : Transport{self}, bell_{bell}, logic_{make(*this, *this)} {}
  ThreadedActor(const ThreadedActor&) = delete;
  ThreadedActor& operator=(const ThreadedActor&) = delete;
  ~ThreadedActor() override;

  void deliver(const Frame& frame);
  /// The frames that it has sent.
  std::string take_output();

 private:
  void run();
  void transmit(const Frame& frame) override;
  [[nodiscard]] Time now() const override { return std::chrono::steady_clock::now(); }
  void wake_at(Time time) override { alarm_ = std::min(alarm_, time); }

  const Bell& bell_;
  Time alarm_ = never;
  std::unique_ptr<Receiver> logic_;
  std::mutex mutex_;  ///< Guards the next three.
  std::string input_;
  std::string output_;
  bool stopping_ = false;
  std::condition_variable has_input_;
  std::thread thread_;
};

}  // namespace troupe::detail
