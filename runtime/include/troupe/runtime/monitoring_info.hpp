#pragma once

// What each process reports of itself. <troupe/actors/monitoring.hpp> gathers it over a cluster.

#include <troupe/runtime/cluster_info.hpp>

#include <cstdint>
#include <string>
#include <vector>

namespace troupe {

/// With this among its settings as "no", a program's calls are neither counted nor kept in the history.
inline constexpr const char* record_calls_setting = "troupe.record_calls";

/// The job or program that a process, actor or call belongs to.
struct Origin {
  std::string job;      ///< Its id. Empty for a program that was not submitted as a job.
  std::string program;  ///< The name of its executable.

  /// The job's id, or the program's name if it is not a job.
  [[nodiscard]] const std::string& title() const { return job.empty() ? program : job; }
};

enum class CallState : std::uint8_t {
  Queued,   ///< For a worker, or for its turn at an actor.
  Waiting,  ///< For an argument, or for something that it has asked for while running.
  Running,
  Succeeded,
  Failed,
  Cancelled,
};

enum class MetricKind : std::uint8_t { Counter, Gauge, Histogram };

/// One metric with one set of labels.
struct MetricSeries {
  std::string name;
  std::string help;
  MetricKind kind = MetricKind::Counter;
  Labels labels;
  double value = 0;                   ///< For a histogram, the sum of what it has observed.
  std::vector<double> bounds;         ///< The upper ends of a histogram's buckets.
  std::vector<std::uint64_t> counts;  ///< In each bucket alone, and then above the last.
};

namespace detail {

/// Enough of a suspended fiber to unwind its stack in another process.
struct FiberSnapshot {
  std::string title;
  std::uint64_t program_counter = 0;
  std::uint64_t stack_pointer = 0;
  std::uint64_t frame_pointer = 0;
  std::string stack;  ///< From `stack_pointer` up.
};

}  // namespace detail
}  // namespace troupe
