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

/// `head` with this process's pid, `nodes`, `pending`, and `jobs` counted by status.
[[nodiscard]] Json status_report(const Context& context, std::span<const Job> jobs);

/// A list of nodes, actors, tasks or objects. Throws NotFound for any other kind.
[[nodiscard]] Json list_report(const Context& context, std::string_view kind, bool with_dead);

[[nodiscard]] Json states_report(const Context& context);

/// Adds to each pending job's message why it waits.
void explain_pending(const Context& context, std::span<Job> jobs);

/// Prometheus's text format.
[[nodiscard]] std::string prometheus_report(const Context& context, std::span<const Job> jobs);

/// `step`, `loss` and `tokens_per_s` from at most about 500 evenly spaced lines of metrics, and the last.
[[nodiscard]] Json plot_points(std::string_view metrics);

}  // namespace troupe::cli
