#pragma once

#include <cstdint>

#include "node/launcher.hpp"
#include "node/process_registry.hpp"
#include "protocol/environment.hpp"

namespace troupe::detail {

/// Sends a node's heartbeats to the head, and counts those that go unanswered. It warns the node's drivers
/// when the head falls silent, and makes the node leave the cluster if that lasts too long.
class HeadLiveness {
 public:
  HeadLiveness(Transport& transport, Clock& clock, Launcher& launcher, ProcessRegistry& processes)
      : transport_{transport},
        clock_{clock},
        launcher_{launcher},
        processes_{processes},
        next_heartbeat_{clock.now()} {
    clock_.wake_at(next_heartbeat_);
  }

  /// Heartbeats count as unanswered only from now on. Before, the head's process may still be starting, and
  /// whoever started the node bounds that wait.
  void on_joined() { joined_ = true; }
  /// Returns whether a heartbeat was due.
  bool send_heartbeat_if_due();
  void warn_if_head_is_silent(Address driver);

  void on(Address from, const Heartbeat& message);
  void on(Address from, const HeadGrace& message);

 private:
  [[nodiscard]] Duration head_timeout() const;
  [[nodiscard]] bool is_head_silent() const;
  [[nodiscard]] Log silence_warning() const;

  Transport& transport_;
  Clock& clock_;
  Launcher& launcher_;
  ProcessRegistry& processes_;
  Time next_heartbeat_;
  std::int64_t unanswered_heartbeats_ = 0;
  Time latest_answered_;  ///< When the newest heartbeat that the head has answered was sent.
  Duration head_grace_{};
  bool joined_ = false;
};

}  // namespace troupe::detail
