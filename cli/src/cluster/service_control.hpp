#pragma once

#include <troupe/runtime/error.hpp>

#include "service_channel.hpp"

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>

namespace troupe::cli {

/// The daemon's side of the service. It gives each new head's process the settings, copies its messages to
/// the daemon's log, and tells it when to stop.
class ServiceControl {
 public:
  /// Returns once the service is up, and throws what kept it from starting. `cluster_lives` ends a wait
  /// that has become pointless.
  ServiceControl(const ServiceListener& listener, ServiceSettings settings,
                 std::function<bool()> cluster_lives);

  /// Has the service stop its jobs and then itself, and wakes it if it is frozen. Returns false if it has
  /// not done so in good time.
  [[nodiscard]] bool stop();

 private:
  void accept_services(const std::stop_token& stop);
  void take(const ServiceMessage& message);

  const ServiceListener& listener_;
  std::function<bool()> cluster_lives_;

  std::mutex mutex_;
  std::condition_variable changed_;
  ServiceSettings settings_;
  std::optional<ServiceChannel> service_;  ///< Only the thread sets it.
  bool stopped_ = false;
  std::optional<Error> failure_;  ///< The last, since the service was last ready.
  std::jthread thread_;
};

}  // namespace troupe::cli
