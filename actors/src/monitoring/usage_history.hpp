#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "monitoring/requests.hpp"

namespace troupe::detail {

/// The use of each node, job and process over time.
class UsageHistory {
 public:
  static constexpr std::size_t max_samples = 300;
  /// Of subjects that have ended. Processes have an allowance of their own, since they are many.
  static constexpr std::size_t max_ended = 1000;

  void add(const Inspection& inspection, Time now);
  [[nodiscard]] std::vector<UsageSample> of(UsageSubject subject, const std::string& id, Time now) const;

 private:
  struct Point {
    Time time;
    UsageSample sample;
  };
  using Series = std::map<std::string, std::vector<Point>>;

  static void append(std::vector<Point>& points, const UsageSample& sample, Time now);
  static void forget_oldest(Series& series, Time now);

  std::map<UsageSubject, Series> series_;
};

}  // namespace troupe::detail
