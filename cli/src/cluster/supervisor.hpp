#pragma once

#include <troupe/runtime/array.hpp>
#include <troupe/runtime/context.hpp>

#include "files.hpp"
#include "processes.hpp"

#include <optional>
#include <string>

namespace troupe::cli {

struct JobLaunch {
  std::string command;
  Environment variables;  ///< The user's. `${NAME}` in a value stands for the node's variable.
  Environment settings;   ///< Troupe's.
  std::int64_t grace_ms = 0;
  Array<char> zip;

  MSGPACK_DEFINE(command, variables, settings, grace_ms, zip)
};

struct JobProgress {
  std::string output;
  std::string metrics;
  bool ended = false;  ///< Nothing more will come, and the next two are set.
  int exit_code = 0;
  std::string kept_folder;  ///< The working folder, if the command wrote to it.

  MSGPACK_DEFINE(output, metrics, ended, exit_code, kept_folder)
};

/// The actor that holds a job's resources and runs its command.
class JobSupervisor {
 public:
  [[nodiscard]] std::uint32_t node(Context& context) const;
  void start(const JobLaunch& launch);
  /// Waits briefly for output or the end. `stop` asks the command to end.
  JobProgress watch(bool stop);

 private:
  Path scratch_;
  Descriptor scratch_lock_;
  int shepherd_ = 0;
  std::optional<int> exit_code_;
  Descriptor exited_;
  Descriptor lifeline_;
  Descriptor output_;
  Descriptor metrics_;
};

}  // namespace troupe::cli
