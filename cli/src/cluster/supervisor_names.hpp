#pragma once

// Supervisors are detached actors, named by their jobs' ids, so that the head's next process finds them.

#include "job.hpp"
#include "job_settings.hpp"
#include "supervisor.hpp"

#include <optional>
#include <span>
#include <string>

namespace troupe::cli {

/// Ends any other that has the name. Throws InvalidArgument for resources that cannot be asked for.
[[nodiscard]] Actor<JobSupervisor> spawn_supervisor(const Context& context, const JobRequest& request,
                                                    const JobLimits& limits);

[[nodiscard]] std::optional<Actor<JobSupervisor>> find_supervisor(const Context& context,
                                                                  const std::string& id);

/// Ends every supervisor but those of running jobs. `jobs` are all that the head knows, in the order of the
/// queue.
void end_idle_supervisors(const Context& context, std::span<const Job> jobs);

}  // namespace troupe::cli
