#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "protocol/monitor_messages.hpp"

namespace troupe::detail {

/// Sums the metrics that processes report, for each program.
class MetricStore {
 public:
  static constexpr std::size_t max_series = 5000;
  /// After a program's last process has ended. It leaves time for a last scrape.
  static constexpr Duration time_kept = std::chrono::minutes{10};

  /// Returns a warning for the process's program, the first time that there is one.
  std::optional<std::string> add(Address process, const Activity& activity, Time now);
  void on_death(Address process, Time now);
  [[nodiscard]] std::vector<MetricSeries> list(Time now);

 private:
  struct Entry {
    MetricSeries series;
    std::map<Address, double> levels;  ///< Of a gauge.
  };
  struct Program {
    std::size_t processes = 0;
    Time last_death;
    bool was_warned = false;
  };
  using Key = std::pair<std::string, Labels>;

  std::optional<std::string> add(Address process, MetricSeries delta, Time now);
  /// Those that ended before `time`.
  void forget_programs(Time time);

  std::map<Key, Entry> entries_;
  std::map<std::string, Program> programs_;
  std::map<Address, std::string> program_of_;
};

}  // namespace troupe::detail
