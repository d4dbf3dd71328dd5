#pragma once

#include <array>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "node/launcher.hpp"
#include "node/memory_policy.hpp"
#include "protocol/status_page.hpp"
#include "spawn.hpp"
#include "system/posix.hpp"

namespace troupe::detail {

/// A running worker as its node sees it: the process, its output and its status page.
class WorkerProcess {
 public:
  /// Adds the worker's descriptors to `spawn` and starts it.
  WorkerProcess(const Launch& launch, Spawn spawn, Time serve_until);

  [[nodiscard]] const Child& child() const { return *child_; }
  /// Standard output and standard error, each -1 once it has closed.
  [[nodiscard]] std::array<int, 2> outputs() const {
    return {streams_[0].pipe.get(), streams_[1].pipe.get()};
  }
  void allow_serving(Time time) const;
  /// Lets it outlive a SIGTERM or SIGINT that comes before this time.
  void spare_until(Time time) const;
  /// The result may be torn, because the worker may be writing it.
  [[nodiscard]] std::optional<TaskInfo> running_call() const;
  [[nodiscard]] bool is_busy() const { return static_cast<bool>(page().running); }

  /// What the memory monitor needs to know before it measures.
  [[nodiscard]] WorkerMemory memory() const;
  void limit_memory(std::uint64_t bytes) { memory_limit_ = bytes; }
  void set_unleased(bool unleased) { unleased_ = unleased; }
  /// Kills it. `finish` then reports the monitor's reason.
  void stop_for_memory(Victim victim);
  [[nodiscard]] const std::optional<Victim>& memory_stop() const { return memory_stop_; }

  /// The whole lines that have been written since the last call. Does not wait.
  std::vector<LogRecord> read_output();
  /// For a worker that has exited: reaps it, adds its last output to `records`, and reports its end.
  ProcessGone finish(std::vector<LogRecord>& records);

 private:
  struct Output {
    LogRecord::Kind kind = LogRecord::Kind::Stdout;
    Fd pipe;
    std::string partial;
  };

  [[nodiscard]] StatusPage& page() const { return *reinterpret_cast<StatusPage*>(page_.data()); }
  bool read_from(Output& output, std::vector<LogRecord>& records);
  void end_line(Output& output, std::vector<LogRecord>& records);

  Address address_;
  std::string actor_;  ///< Empty in a worker for tasks.
  bool unleased_ = false;
  std::uint64_t memory_limit_ = 0;
  std::optional<Victim> memory_stop_;
  Mapping page_;
  std::array<Output, 2> streams_{{{.kind = LogRecord::Kind::Stdout}, {.kind = LogRecord::Kind::Stderr}}};
  std::optional<Child> child_;
  std::string source_;
  std::deque<std::string> last_lines_;
};

}  // namespace troupe::detail
