#pragma once

#include <string>
#include <utility>

#include "hosting/driver.hpp"
#include "protocol/environment.hpp"
#include "system/posix.hpp"
#include "transport/process_transport.hpp"

namespace troupe::detail {

/// Tells a driver when its own node is frozen. It uses both a probe connection and a request, because a
/// healthy node may miss either one. The node does not read a driver's messages while a slow link is full
/// (LINK-1), and cannot accept a probe while it is out of descriptors.
class NodeWatch {
 public:
  NodeWatch(std::string endpoint, Duration interval) : endpoint_{std::move(endpoint)}, interval_{interval} {}

  /// Call it from each `on_time`.
  bool finds_node_frozen(Clock& clock, ProcessTransport& transport);
  [[nodiscard]] Duration timeout() const { return DriverOptions::max_silent_checks * interval_; }

 private:
  std::string endpoint_;
  Duration interval_;
  Time next_check_;
  Fd probe_;
  int silent_checks_ = 0;
};

}  // namespace troupe::detail
