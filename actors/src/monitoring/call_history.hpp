#pragma once

#include <deque>
#include <span>
#include <vector>

#include "monitoring/requests.hpp"

namespace troupe::detail {

/// The calls that have recently ended, over a cluster. Failures are kept apart, so that successes cannot push
/// them out.
class CallHistory {
 public:
  static constexpr std::size_t max_failures = 1000;
  static constexpr std::size_t max_others = 10'000;

  void add(Address process, const Activity& activity, Time now);
  /// Newest first.
  [[nodiscard]] std::vector<CallInfo> list(Time now) const;

 private:
  struct Entry {
    CallInfo call;
    Time ended;
  };

  std::deque<Entry> failures_;
  std::deque<Entry> others_;
};

/// Joins what callers and workers say of each unfinished call. Oldest first.
[[nodiscard]] std::vector<CallInfo> merge_open_calls(std::span<const NodeReport> nodes);

}  // namespace troupe::detail
