#pragma once

#include <troupe/actors/detail/operations.hpp>

#include <string>
#include <string_view>

#include "protocol/job_messages.hpp"

namespace troupe::detail {

/// Whether a lease or a worker with this name is that of a job's own command.
[[nodiscard]] inline bool is_job(std::string_view what) { return what.starts_with(job_prefix); }

[[nodiscard]] inline Origin origin_of(const Program& program) {
  constexpr std::string_view job_variable = "TROUPE_JOB_ID=";
  Origin origin;
  if (!program.arguments.empty())
    origin.program = program.arguments[0].substr(program.arguments[0].rfind('/') + 1);
  for (const std::string& variable : program.environment) {
    if (variable.starts_with(job_variable)) origin.job = variable.substr(job_variable.size());
  }
  return origin;
}

}  // namespace troupe::detail
