#pragma once

#include <troupe/runtime/monitoring_info.hpp>

#include <mutex>
#include <utility>

namespace troupe::detail {

/// The value of one of a program's own metrics, since it was last reported. Callable from any thread.
class MetricCell {
 public:
  explicit MetricCell(MetricSeries description)
      : description_{std::move(description)}, delta_{description_} {}

  [[nodiscard]] const MetricSeries& description() const { return description_; }
  /// Returns true for the first change since `take`. The caller then sees to it that the cell is reported.
  [[nodiscard]] bool update(double value);
  MetricSeries take();

 private:
  const MetricSeries description_;
  std::mutex mutex_;
  MetricSeries delta_;
  bool is_changed_ = true;
};

}  // namespace troupe::detail
