#pragma once

#include "head_client.hpp"
#include "job.hpp"
#include "options.hpp"

#include <optional>
#include <string>
#include <vector>

namespace troupe::cli {

/// The options and the command that describe a job.
class JobFlags {
 public:
  explicit JobFlags(Options& parser);
  JobFlags(const JobFlags&) = delete;
  JobFlags& operator=(const JobFlags&) = delete;
  ~JobFlags() = default;

  /// Parses what is before `--`, as `Options::parse` does, and takes the rest as the command.
  [[nodiscard]] bool parse(Arguments arguments);

  [[nodiscard]] JobRequest request() const;
  /// The working folder, if one was given.
  [[nodiscard]] std::optional<std::string> zip() const;

 private:
  Options& parser_;
  std::optional<std::string> folder_, id_, cpus_, gpus_, memory_, retries_, time_limit_, priority_;
  std::vector<std::string> excluded_, variables_, resources_, labels_, command_;
};

/// Uploads the zip unless the head has it, submits the job once however often it has to ask, and returns its
/// id.
[[nodiscard]] std::string submit_job(const HeadClient& head, JobRequest request,
                                     const std::optional<std::string>& zip);

enum class Follow : bool { No, Yes };
/// Copies a job's log to standard output. While following, says on standard error why the job is pending.
void print_job_log(const HeadClient& head, const std::string& id, Follow follow);

/// Follows a job's log, says how the job ended, and returns the exit status for that.
[[nodiscard]] int follow_job(const HeadClient& head, const std::string& id);

[[nodiscard]] inline std::string job_route(const std::string& id) { return "/api/jobs/" + url_part(id); }

}  // namespace troupe::cli
