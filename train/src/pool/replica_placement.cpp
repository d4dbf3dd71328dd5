#include "pool/replica_placement.hpp"

#include "backend.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

namespace troupe::train {

void check_replica_count(std::size_t replicas) {
  if (replicas != 0 && replicas <= most_replicas) return;
  throw InvalidArgument{
      fmt::format("there are to be {} replicas; there can be from 1 to {}", replicas, most_replicas)};
}

std::vector<ActorOptions> spread_replicas(const Context& context, EnginePlan& plan, std::size_t replicas) {
  std::set<std::string> hosts;
  for (const NodeInfo& node : context.nodes()) {
    if (node.alive && !node.labels.contains("troupe.role")) hosts.insert(node.host);
  }
  const std::size_t machines = std::max<std::size_t>(hosts.size(), 1);
  plan.engines_on_machine = (replicas + machines - 1) / machines;
  return {replicas, ActorOptions{.gpus = plan.on_gpu ? gpu_share_of_rank(1) : 0.0, .spread = true}};
}

}  // namespace troupe::train
