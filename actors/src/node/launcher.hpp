#pragma once

#include <troupe/actors/cluster_state.hpp>
#include <troupe/runtime/monitoring_info.hpp>

#include <cstdio>
#include <string>
#include <vector>

#include "protocol/job_messages.hpp"

namespace troupe::detail {

struct Launch {
  Address worker;
  JobId job;
  std::string label;  ///< What its output is tagged with.
  std::vector<std::string> gpus;
  std::string bundle_folder;  ///< Empty if the driver's own executable is within reach.
  bool hosts_actors = false;
};

struct WorkerSummary {
  Address address;
  int pid = 0;
  Time started;
  Origin origin;
  std::string actor;  ///< Empty in a worker for tasks.
  std::vector<std::string> gpus;
  std::optional<TaskInfo> running;
};

/// Starts and ends a node's worker processes. It tells the node of their output, as Log, and of their
/// end, as WorkerExited.
class Launcher {
 public:
  virtual ~Launcher() = default;

  /// Takes hold of a job's executable, so that workers run the same code even if the file is replaced.
  virtual void add_job(JobId job, const Program& program, bool from_bundle) = 0;
  virtual void remove_job(JobId job) = 0;

  /// Throws if the process cannot be started.
  virtual void launch(const Launch& launch) = 0;
  /// Ends the worker and what it has started.
  virtual void kill(Address worker) = 0;
  /// Has the worker stopped once it holds more than `bytes`; 0 lifts the limit. Returns false if this
  /// launcher cannot tell its workers' memory apart.
  virtual bool limit_memory(Address /*worker*/, std::uint64_t /*bytes*/) { return false; }
  /// Says whether the worker is without a lease. If so, it is the first to go when memory is short.
  virtual void set_unleased(Address /*worker*/, bool /*unleased*/) {}
  /// One Log of that worker has been dealt with, so more output may be read.
  virtual void output_taken(Address worker) = 0;
  /// Adds a line to the node's log.
  virtual void log(const std::string& line) { std::fprintf(stderr, "troupe: %s\n", line.c_str()); }
  [[nodiscard]] virtual std::vector<WorkerSummary> workers() = 0;
  /// The last lines of all its workers, and their crashes.
  [[nodiscard]] virtual std::string recent_output() { return {}; }
  /// Lets actors run until `time`. See ACTOR-1.
  virtual void allow_serving(Time time) = 0;
};

}  // namespace troupe::detail
