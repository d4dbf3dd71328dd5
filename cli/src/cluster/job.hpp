#pragma once

#include <troupe/runtime/cluster_info.hpp>

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace troupe::cli {

enum class JobStatus : std::uint8_t { Pending, Running, Stopped, Succeeded, Failed };

/// As Ray spells them, in the order of JobStatus.
inline constexpr std::array<std::string_view, 5> job_status_names{"PENDING", "RUNNING", "STOPPED",
                                                                  "SUCCEEDED", "FAILED"};

[[nodiscard]] inline std::string_view name_of(JobStatus status) {
  return job_status_names.at(static_cast<std::size_t>(status));
}

struct JobRequest {
  std::string id;       ///< Made up if empty.
  std::string command;  ///< For /bin/sh.
  std::string package;  ///< The working folder's name in the PackageStore, if there is one.
  std::map<std::string, std::string> variables;
  std::map<std::string, std::string> metadata;
  Resources resources;
  Labels labels;
  std::int64_t retries = 0;
  double time_limit_s = 0;    ///< For each try; 0 for none.
  std::int64_t priority = 0;  ///< The highest starts first.
};

/// Reads the body of Ray's POST /api/jobs/. Throws InvalidArgument naming the field that it cannot honour.
[[nodiscard]] JobRequest parse_job_request(std::string_view json);
/// The inverse.
[[nodiscard]] std::string to_json_text(const JobRequest& request);

struct JobState {
  JobStatus status = JobStatus::Pending;
  std::string message;
  std::int64_t submitted_ms = 0;  ///< Since 1970.
  std::optional<std::int64_t> ended_ms;
  std::optional<std::int64_t> node;
  std::optional<std::int64_t> exit_code;
  std::int64_t retries_used = 0;

  [[nodiscard]] bool ended() const { return status != JobStatus::Pending && status != JobStatus::Running; }
};

struct Job {
  std::int64_t number = 0;  ///< Never used twice, unlike an id.
  JobRequest request;
  JobState state;
  std::string submit_key;  ///< If not empty, a submit with the same key is a repeat of this job's.
  bool stop_wanted = false;
};

}  // namespace troupe::cli
