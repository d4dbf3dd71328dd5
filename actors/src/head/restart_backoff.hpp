#pragma once

#include <algorithm>
#include <chrono>
#include <utility>

#include "protocol/address.hpp"

namespace troupe::detail {

/// How long an actor waits before it is restarted.
///
/// ACTOR-3 (backoff): the first restart is immediate. The pause doubles with each consecutive failure, up to
/// a cap. Serving a call resets it.
struct RestartBackoff {
  static constexpr std::chrono::milliseconds shortest{100};
  static constexpr std::chrono::seconds longest{10};

  /// Counts a failure, and returns the pause before the next attempt.
  Duration on_failure() {
    worker_reports_calls = false;
    return std::exchange(next_pause, std::clamp<Duration>(2 * next_pause, shortest, longest));
  }

  /// A worker of the first release does not say when a call has been served, so a successful constructor
  /// resets the pause.
  void on_constructed() {
    if (!worker_reports_calls) next_pause = {};
  }

  void on_progress(bool has_served) {
    worker_reports_calls = true;
    if (has_served) next_pause = {};
  }

  Duration next_pause{};
  bool worker_reports_calls = false;
};

}  // namespace troupe::detail
