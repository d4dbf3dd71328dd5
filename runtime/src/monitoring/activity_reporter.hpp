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
  ActivityReporter(EventLoop& loop, const Welcome& welcome);

  /// Null if the program does not record its calls.
  [[nodiscard]] CallRecorder* recorder() { return records_calls_ ? &recorder_ : nullptr; }
  /// Tells the node's inspector that this process can be asked.
  void introduce();

  /// The cell that this process has for that name and those labels, or a new one.
  std::shared_ptr<MetricCell> cell_for(MetricSeries description);
  void on_changed(std::shared_ptr<MetricCell> cell);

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
  std::map<std::pair<std::string, Labels>, std::shared_ptr<MetricCell>> cells_;
  std::vector<std::shared_ptr<MetricCell>> changed_;
  Time next_report_ = never;
};

}  // namespace troupe::detail
