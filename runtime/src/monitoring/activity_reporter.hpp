#pragma once

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "monitoring/call_recorder.hpp"
#include "monitoring/metric_cell.hpp"
#include "transport/event_loop.hpp"

namespace troupe::detail {

/// Sends the monitor a process's calls and metrics, a second after there is news. So an idle process sends
/// nothing and never wakes. Needs the lock.
class ActivityReporter {
 public:
  using Cells = std::map<std::pair<std::string, Labels>, std::shared_ptr<MetricCell>>;

  ActivityReporter(EventLoop& loop, const Welcome& welcome);

  /// Null if the program does not record its calls.
  [[nodiscard]] CallRecorder* recorder() { return records_calls_ ? &recorder_ : nullptr; }
  /// Tells the node's inspector that this process can be asked.
  void register_with_inspector();

  /// The cell that this process has for that name and those labels, or a new one.
  std::shared_ptr<MetricCell> cell_for(MetricSeries description);
  void on_changed(std::shared_ptr<MetricCell> cell);
  /// These two move the metrics of a program that has joined its cluster again.
  [[nodiscard]] Cells release_cells() { return std::exchange(cells_, {}); }
  void adopt(Cells cells);

  void on_time();
  /// Sends what is new at once.
  void report();

 private:
  void schedule();

  EventLoop& loop_;
  Address driver_;
  Origin origin_;
  bool records_calls_;
  CallRecorder recorder_{[this] { schedule(); }};
  Cells cells_;
  std::vector<std::shared_ptr<MetricCell>> changed_;
  Time next_report_ = never;
};

}  // namespace troupe::detail
