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
  /// From 1 to 200 letters, digits and underscores. It must not start with a digit or "troupe_", or end in
  /// "_bucket", "_sum" or "_count".
  std::string name;
  /// The description that Prometheus shows. At most 1,000 bytes.
  std::string help;
  /// At most 16 labels. Their names use the same characters as a metric's, and their values are at most 200
  /// bytes. The names "program" and "le", and those that start with "__", are reserved.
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

/// A total that only grows. What a process has added stays in the total after that process ends.
class CounterMetric {
 public:
  CounterMetric(const Context& context, const MetricOptions& options)
      : handle_{context, MetricKind::Counter, options} {}
  /// Adds to the total. Throws InvalidArgument if `amount` is negative or not finite.
  void add(double amount = 1) const { handle_.update(amount); }

 private:
  detail::MetricHandle handle_;
};

/// A value that can rise and fall, summed over processes. A process's value is dropped when it ends.
class GaugeMetric {
 public:
  GaugeMetric(const Context& context, const MetricOptions& options)
      : handle_{context, MetricKind::Gauge, options} {}
  /// Replaces this process's value, which may be negative. Throws InvalidArgument if it is not finite.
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
