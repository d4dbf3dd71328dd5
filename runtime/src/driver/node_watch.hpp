#pragma once

#include <string>
#include <utility>

#include "hosting/driver.hpp"
#include "protocol/environment.hpp"
#include "system/posix.hpp"
#include "transport/links.hpp"

namespace troupe::detail {

/// Tells a driver when its own node has stopped running. It both knocks and asks, because a node that is well
/// leaves a driver's messages unread while a slow link is full (LINK-1), and a knock while it is out of
/// descriptors.
class NodeWatch {
 public:
  NodeWatch(std::string endpoint, Duration interval) : endpoint_{std::move(endpoint)}, interval_{interval} {}

  /// To be asked from each `on_time`.
  bool finds_node_frozen(Clock& clock, Links& links);
  [[nodiscard]] Duration patience() const { return DriverOptions::most_silent_checks * interval_; }

 private:
  std::string endpoint_;
  Duration interval_;
  Time next_check_;
  Fd knock_;
  int silent_checks_ = 0;
};

}  // namespace troupe::detail
