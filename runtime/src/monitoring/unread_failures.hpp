#pragma once

#include <cstdint>
#include <set>
#include <string>

#include "process/driver_reports.hpp"

namespace troupe::detail {

/// Warns of failed futures that were destroyed before anyone read them. After the first few in 10 s it only
/// counts them. Needs the lock.
class UnreadFailures {
 public:
  UnreadFailures(Clock& clock, DriverReports& reports) : clock_{clock}, reports_{reports} {}

  void add(const std::string& message);
  void on_time();
  /// Reports how many warnings were suppressed.
  void sum_up();

 private:
  Clock& clock_;
  DriverReports& reports_;
  std::set<std::string> told_;
  std::uint64_t untold_ = 0;
  Time quiet_until_ = never;
};

}  // namespace troupe::detail
