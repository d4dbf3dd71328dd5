#pragma once

// The last states of jobs, and their messages.

#include "job.hpp"
#include "job_log.hpp"
#include "job_settings.hpp"

#include <cstdint>
#include <string>
#include <string_view>

namespace troupe::cli {

struct JobProgress;

[[nodiscard]] std::int64_t milliseconds_since_1970();

void describe_end(const JobProgress& last, bool stop_wanted, JobState& state);
/// Adds what could not be written, if anything.
void describe_loss(std::string_view what, const LogWriter& writer, JobState& state);
void describe_early_stop(JobState& state);
[[nodiscard]] JobState failed(JobState state, std::string message);

/// Where the head keeps a job's log, its metrics and a link to its upload.
[[nodiscard]] Path folder_of(const Job& job, const JobSettings& settings);
[[nodiscard]] inline Path package_link_in(const Path& folder) { return folder / "package.zip"; }
/// Sets the time of its end, and lets go of its upload.
void close_job(JobState& state, const Path& folder);

}  // namespace troupe::cli
