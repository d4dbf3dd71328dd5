#pragma once

#include <troupe/train/engine_pool.hpp>

#include "inference/engine_plan.hpp"

namespace troupe::train {

/// Throws InvalidArgument.
void check_replica_count(std::size_t replicas);

/// Spreads `replicas` over the cluster, each with a whole GPU if the plan is for GPUs. It sets the plan's
/// `engines_on_machine`.
[[nodiscard]] std::vector<ActorOptions> spread_replicas(const Context& context, EnginePlan& plan,
                                                        std::size_t replicas);

}  // namespace troupe::train
