#pragma once

#include "route.hpp"

#include <vector>

namespace troupe {
class Context;
}

namespace troupe::cli {

class Autoscaler;
class JobManager;

/// The routes that show and change the cluster, its actors and their state. The arguments must outlive them.
/// `autoscaler` may be null.
[[nodiscard]] std::vector<Route> cluster_routes(const Context& context, const JobManager& jobs,
                                                const Autoscaler* autoscaler);

}  // namespace troupe::cli
