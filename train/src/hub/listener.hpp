#pragma once

#include <troupe/train/hub.hpp>

#include <chrono>

namespace troupe::train::hub {

/// The caller's HubOptions, whose functions may be empty. They must outlive it.
class Listener {
 public:
  explicit Listener(const HubOptions& options) : options_{&options} {}

  void progress(const DownloadProgress& progress) const;
  void notice(const std::string& sentence) const;
  /// Throws Cancelled if the caller wants to stop.
  void check_stop() const;
  /// Waits, unless the caller wants to stop.
  void pause(std::chrono::milliseconds time) const;

 private:
  const HubOptions* options_;
};

}  // namespace troupe::train::hub
