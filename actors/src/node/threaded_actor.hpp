#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "hosting/worker_rings.hpp"
#include "protocol/environment.hpp"
#include "system/posix.hpp"

namespace troupe::detail {

/// Runs a system actor that blocks on a thread of its own, which starts with the first message. The node's
/// workers reach it by WorkerRings.
class ThreadedActor final : private Transport, private Clock {
 public:
  using Factory = std::function<std::unique_ptr<Receiver>(Transport&, Clock&)>;
  /// Passes a frame to the router. It is called on the actor's thread.
  using Route = std::function<void(const Frame&)>;

  ThreadedActor(Address self, std::string socket_folder, const Factory& make, Route route)
      : Transport{self},
        route_{std::move(route)},
        rings_{self, std::move(socket_folder), wakeup_},
        logic_{make(*this, *this)} {}
  ThreadedActor(const ThreadedActor&) = delete;
  ThreadedActor& operator=(const ThreadedActor&) = delete;
  ~ThreadedActor() override;

  /// For the router's thread.
  void deliver(const Frame& frame);

 private:
  void run();
  void transmit(const Frame& frame) override;
  [[nodiscard]] Time now() const override { return std::chrono::steady_clock::now(); }
  void wake_at(Time time) override { alarm_ = std::min(alarm_, time); }

  Route route_;
  EventFd wakeup_;
  WorkerRings rings_;
  Time alarm_ = never;
  std::unique_ptr<Receiver> logic_;
  std::mutex mutex_;  ///< Guards the next two.
  std::string input_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace troupe::detail
