#include "job_endings.hpp"

#include "supervisor.hpp"

#include <fmt/core.h>

#include <chrono>
#include <csignal>

namespace troupe::cli {

std::int64_t milliseconds_since_1970() {
  return std::chrono::system_clock::now().time_since_epoch() / std::chrono::milliseconds{1};
}

void describe_end(const JobProgress& last, bool stop_wanted, JobState& state) {
  // When SIGTERM goes to every process at once, it can end the command before the head asks for that.
  const bool stopped = last.stopped || (stop_wanted && last.exit_code == 128 + SIGTERM);
  state.ended_ms = milliseconds_since_1970() - last.ended_ms_ago;
  state.exit_code = last.exit_code;
  if (last.timed_out) {
    state.status = JobStatus::Failed;
    state.message = "It ran past its time limit.";
  } else if (stopped) {
    state.status = JobStatus::Stopped;
    state.message = "It was stopped.";
  } else {
    state.status = last.exit_code == 0 ? JobStatus::Succeeded : JobStatus::Failed;
    state.message = fmt::format("Its command exited with status {}.", last.exit_code);
  }
  if (!last.kept_folder.empty()) {
    state.message +=
        fmt::format(" The files that it wrote are in {} on node {}.", last.kept_folder, *state.node);
  }
}

void describe_loss(std::string_view what, const LogWriter& writer, JobState& state) {
  if (writer.lost() == 0) return;
  state.message +=
      fmt::format(" {} bytes of its {} could not be written: {}.", writer.lost(), what, writer.why_lost());
}

void describe_early_stop(JobState& state) {
  state.status = JobStatus::Stopped;
  state.message = "It was stopped before it started.";
}

JobState failed(JobState state, std::string message) {
  state.status = JobStatus::Failed;
  state.message = std::move(message);
  return state;
}

void close_job(JobState& state, const Path& folder) {
  if (!state.ended_ms) state.ended_ms = milliseconds_since_1970();
  std::error_code ignored;
  remove(package_link_in(folder), ignored);
}

Path folder_of(const Job& job, const JobSettings& settings) {
  return settings.folder / "jobs" / std::to_string(job.number);
}

}  // namespace troupe::cli
