#pragma once

// A program's own metrics. They reach the head's /metrics within about a second, summed over the program's
// processes, and with the label `program`.
//
// Make each once and keep it. Copies share their value, and so do metrics of one process that have the same
// name and labels. Callable from any thread. The constructors throw InvalidArgument for a name that
// Prometheus would not take, and LimitExceeded past 1,000 metrics in one process.

#include <troupe/runtime/context.hpp>
#include <troupe/runtime/monitoring_info.hpp>

#include <memory>
#include <string>
#include <vector>

namespace troupe {

struct MetricOptions {
  std::string name;
  std::string help;
  Labels labels;
};

namespace detail {

class MetricCell;

class MetricHandle {
 public:
  MetricHandle(Context context, MetricKind kind, const MetricOptions& options,
               std::vector<double> bounds = {});
  /// Throws InvalidArgument for a value that is not finite, or that would take from a counter.
  void update(double value) const;

 private:
  Context context_;
  std::shared_ptr<MetricCell> cell_;
};

}  // namespace detail

/// A total that only grows. It keeps what processes that have ended added.
class CounterMetric {
 public:
  CounterMetric(const Context& context, const MetricOptions& options)
      : handle_{context, MetricKind::Counter, options} {}
  void add(double amount = 1) const { handle_.update(amount); }

 private:
  detail::MetricHandle handle_;
};

/// A level. A process's part of the sum ends with that process.
class GaugeMetric {
 public:
  GaugeMetric(const Context& context, const MetricOptions& options)
      : handle_{context, MetricKind::Gauge, options} {}
  void set(double value) const { handle_.update(value); }

 private:
  detail::MetricHandle handle_;
};

/// Counts values in buckets.
class HistogramMetric {
 public:
  /// `bounds` are the buckets' upper ends, from 1 to 100 of them, rising.
  HistogramMetric(const Context& context, const MetricOptions& options, std::vector<double> bounds)
      : handle_{context, MetricKind::Histogram, options, std::move(bounds)} {}
  void observe(double value) const { handle_.update(value); }

 private:
  detail::MetricHandle handle_;
};

}  // namespace troupe
