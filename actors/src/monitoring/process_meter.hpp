#pragma once

#include <troupe/actors/monitoring.hpp>

#include <cstdint>
#include <map>
#include <span>
#include <string_view>
#include <vector>

#include "protocol/address.hpp"

namespace troupe::detail {

/// The clock ticks used by the children that a process has waited for, from the text of /proc/PID/stat.
[[nodiscard]] std::uint64_t reaped_ticks_in(std::string_view stat);

/// What /proc says of some processes together. One that has gone counts for nothing.
struct ProcessTotals {
  Duration cpu{};         ///< Of the processes themselves.
  Duration reaped_cpu{};  ///< Of the children that they have waited for.
  std::uint64_t private_bytes = 0;
  std::uint64_t shared_bytes = 0;  ///< The most that any one of them has.

  [[nodiscard]] static ProcessTotals of(std::span<const int> pids);
  ProcessTotals& operator+=(const ProcessTotals& other);
};

/// Turns totals into usage, by remembering each subject's last ones.
class ProcessMeter {
 public:
  /// A subject that is new is measured from `started`.
  [[nodiscard]] Usage measure(Address subject, const ProcessTotals& totals, Time started, Time now);
  /// Forgets the subjects that have not been measured since `time`.
  void forget_before(Time time);

 private:
  struct Sample {
    Time time;
    Duration cpu{};
    double percent = 0;
    Time seen;
    Duration lost{};  ///< Used by processes that nobody here has waited for.
  };

  std::map<Address, Sample> samples_;
};

}  // namespace troupe::detail
