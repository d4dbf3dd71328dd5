#pragma once

#include "files.hpp"
#include "output_spool.hpp"

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>

namespace troupe::cli {

/// The most output that a job's node keeps while the head is away.
inline constexpr std::uint64_t job_spool_bytes = 64ULL << 20;

struct CommandExit {
  int code = 0;
  bool stopped = false;    ///< It was asked to stop before it had ended.
  bool timed_out = false;  ///< Its time limit did the asking.
  std::chrono::steady_clock::time_point time;
};

struct CommandOutput {
  LogChunk chunk;
  std::optional<CommandExit> exit;  ///< Set if nothing follows this chunk.
};

/// Takes a shepherd's output and exit status on a thread of its own, and keeps them until they are read.
///
/// JOB-5 (never held up): a command waits for a reader that is slow, but not for one that is away.
class CommandWatcher {
 public:
  /// `lifeline` is the shepherd's standard input, and `output` its standard output. A `time_limit` of 0 is
  /// none.
  CommandWatcher(int shepherd, Descriptor lifeline, Descriptor output, std::chrono::milliseconds time_limit);

  /// Asks the command to end.
  void stop();
  /// Forgets the output before `offset`, and waits up to `timeout` for what follows it or for the end.
  [[nodiscard]] CommandOutput read(std::uint64_t offset, std::chrono::milliseconds timeout);

 private:
  void watch(const std::stop_token& stop);
  void stop_after(const std::stop_token& stop, std::chrono::milliseconds time_limit);
  /// Returns how many bytes may be taken from the command now.
  std::size_t await_allowance(const std::stop_token& stop);

  int shepherd_;
  Descriptor exited_;
  Descriptor output_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  Descriptor lifeline_;
  OutputSpool spool_{job_spool_bytes};
  SpoolPace pace_{std::chrono::steady_clock::now()};
  std::optional<CommandExit> exit_;  ///< Set once all the output is in the spool.
  bool timed_out_ = false;
  std::jthread thread_;
  std::jthread timer_;
};

}  // namespace troupe::cli
