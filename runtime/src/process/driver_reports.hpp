#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "transport/event_loop.hpp"

namespace troupe::detail {

/// Sends warnings and spans to the job's driver. Needs the lock.
///
/// REPORT-1 (bounded): a worker's thread blocks while the driver is about 256 KiB behind. For a warning it
/// does so here, and for spans between calls, unless a time limit is running.
class DriverReports {
 public:
  DriverReports(EventLoop& loop, Watcher& watcher, Address driver)
      : loop_{loop}, watcher_{watcher}, driver_{driver} {}

  void send(Log warning);
  void send(const Span& span);
  /// For a rare warning from code that must not wait.
  void send_at_once(std::string warning);
  [[nodiscard]] bool is_far_ahead() const;
  [[nodiscard]] bool is_driver_gone() const { return driver_gone_; }

  /// In the worker of a detached actor: warnings go to this log too.
  void copy_to(ActorName log);
  [[nodiscard]] const std::optional<ActorName>& actor_log() const { return actor_log_; }

  void on(Address from, const LogPrinted& message);
  void on_death(Address process) { driver_gone_ = driver_gone_ || process == driver_; }

 private:
  /// Counts bytes for the driver, and says whether to ask for a LogPrinted with them.
  bool is_receipt_due(std::size_t bytes);

  EventLoop& loop_;
  Watcher& watcher_;
  Address driver_;
  std::size_t reported_bytes_ = 0;  ///< Since a receipt was last asked for.
  int missing_receipts_ = 0;
  bool driver_gone_ = false;
  std::optional<ActorName> actor_log_;
};

}  // namespace troupe::detail
