#pragma once

#include "cluster/job.hpp"

#include <span>
#include <string>

namespace troupe {
class Context;
}

namespace troupe::cli {

/// What /metrics answers, in Prometheus's text format.
[[nodiscard]] std::string prometheus_report(const Context& context, std::span<const Job> jobs);

}  // namespace troupe::cli
