#pragma once

#include <troupe/runtime/array.hpp>
#include <troupe/runtime/context.hpp>

#include "command_watcher.hpp"
#include "files.hpp"
#include "job_log.hpp"
#include "processes.hpp"

#include <exception>
#include <optional>
#include <string>

namespace troupe::cli {

inline constexpr const char* supervisor_type = "job";

/// How far the head has written a job's files. The supervisor keeps it for the head's next process, since
/// the head's own disk may be full.
struct JobBookmark {
  LogPosition output;
  LogPosition metrics;

  MSGPACK_DEFINE(output.taken, output.size, output.lost, output.reported, output.why_lost,
                 output.rest_of_report, metrics.taken, metrics.size, metrics.lost, metrics.reported,
                 metrics.why_lost, metrics.rest_of_report)
};

struct JobLaunch {
  std::string command;
  Environment variables;  ///< The user's, before `expand_variables`.
  Environment settings;   ///< Troupe's.
  std::int64_t grace_ms = 0;
  std::int64_t time_limit_ms = 0;  ///< 0 for none.
  Array<char> zip;
  JobBookmark bookmark;  ///< Past what earlier tries have written.
  std::string notice;    ///< A short text to begin the output with.
  std::string cluster;
  std::uint64_t kept_folders = UINT64_MAX;

  MSGPACK_DEFINE(command, variables, settings, grace_ms, time_limit_ms, zip, bookmark, notice, cluster,
                 kept_folders)
};

struct SupervisorState {
  std::uint32_t node = 0;
  bool started = false;
  JobBookmark bookmark;  ///< The last that `watch` was given.

  MSGPACK_DEFINE(node, started, bookmark)
};

struct JobProgress {
  std::uint64_t dropped = 0;  ///< Bytes before `output` that did not fit in the spool.
  std::string output;
  std::string metrics;
  bool ended = false;  ///< Nothing more will come, and the rest are set.
  bool stopped = false;
  bool timed_out = false;
  int exit_code = 0;
  std::int64_t ended_ms_ago = 0;
  std::string kept_folder;  ///< The working folder, if the command wrote to it.

  MSGPACK_DEFINE(dropped, output, metrics, ended, stopped, timed_out, exit_code, ended_ms_ago, kept_folder)
};

/// The actor that holds a job's resources and runs its command. It outlives the head's process, so every
/// call is safe to repeat.
class JobSupervisor {
 public:
  [[nodiscard]] SupervisorState state(Context& context) const;
  /// Only the first call does anything. If that fails, `watch` throws its error.
  void start(const JobLaunch& launch);
  /// Waits briefly for what follows the bookmark, or for the end. `stop` asks the command to end.
  JobProgress watch(const JobBookmark& bookmark, bool stop);

 private:
  void start_shepherd(const JobLaunch& launch);

  Path scratch_;
  Descriptor scratch_lock_;
  Descriptor metrics_;
  std::optional<CommandWatcher> command_;
  std::exception_ptr start_failure_;
  JobBookmark bookmark_;
};

}  // namespace troupe::cli
