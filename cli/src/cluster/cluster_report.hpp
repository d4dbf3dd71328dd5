#pragma once

// What the head tells of its cluster, in the form that `--json` prints.

#include "job.hpp"
#include "json.hpp"

#include <span>
#include <string>
#include <string_view>

namespace troupe {
class Context;
}

namespace troupe::cli {

[[nodiscard]] std::map<std::string, double> count_by_status(std::span<const Job> jobs);

/// `head` with this process's pid, `nodes`, `pending`, and `jobs` counted by status.
[[nodiscard]] Json status_report(const Context& context, std::span<const Job> jobs);

[[nodiscard]] Json states_report(const Context& context);

/// Adds to each pending job's message why it waits.
void explain_pending(const Context& context, std::span<Job> jobs);

/// `step`, `loss` and `tokens_per_s` from at most about 500 evenly spaced lines of metrics, and the last.
[[nodiscard]] Json plot_points(std::string_view metrics);

}  // namespace troupe::cli
