#pragma once

#include "command.hpp"
#include "files.hpp"

#include <string_view>

namespace troupe::cli {

/// A job's own variables reach the shepherd under this prefix, so that they act on the command alone.
inline constexpr std::string_view job_variable_prefix = "TROUPE_FOR_JOB_";

/// The places in a job's temporary folder.
[[nodiscard]] inline Path working_folder_in(const Path& scratch) { return scratch / "work"; }
[[nodiscard]] inline Path metrics_file_in(const Path& scratch) { return scratch / "metrics.jsonl"; }

/// `shepherd SCRATCH GRACE_MS COMMAND CLUSTER MOST_KEPT`: the process between a job's supervisor and its
/// command. It exits as the command does, and removes SCRATCH unless the command has written to its working
/// folder.
///
/// JOB-1 (no strays): every descendant of the command ends once the command has, or the shepherd gets
/// SIGTERM, or its standard input closes, as it does when the supervisor dies.
int run_shepherd(Arguments arguments);

}  // namespace troupe::cli
