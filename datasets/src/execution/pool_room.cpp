#include "execution/pool_room.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace troupe::datasets::detail {
namespace {

using NamedAmounts = std::map<std::string, double>;

constexpr double amount_slack = 1e-6;

NamedAmounts named_amounts(double cpus, double gpus, NamedAmounts others) {
  others.insert({{"cpus", cpus}, {"gpus", gpus}});
  return others;
}

double actors_that_fit(const NamedAmounts& each, NamedAmounts capacity) {
  double actors = INFINITY;
  for (const auto& [name, amount] : each) {
    if (amount <= 0) continue;
    // A fraction of a GPU must come from one GPU.
    const bool shares_gpu = name == "gpus" && amount < 1;
    actors = std::min(actors, shares_gpu ? capacity[name] * std::floor((1 / amount) + amount_slack)
                                         : std::floor((capacity[name] / amount) + amount_slack));
  }
  return actors;
}

/// What the pools hold that run at the same time as the end of this plan.
NamedAmounts held_by_pools(const Plan& plan) {
  NamedAmounts held;
  const bool streams = plan.kind == Operator::Map || plan.kind == Operator::Pool ||
                       plan.kind == Operator::Limit || plan.kind == Operator::Union ||
                       plan.kind == Operator::Sample || plan.kind == Operator::Join;
  if (!streams) return held;
  for (const Plan& input : plan.inputs) {  // A union or a join runs one input at a time.
    for (const auto& [name, amount] : held_by_pools(input)) held[name] = std::max(held[name], amount);
  }
  for (const auto& [name, amount] : named_amounts(plan.pool.cpus, plan.pool.gpus, plan.pool.resources))
    held[name] += amount * plan.pool.actors;
  return held;
}

}  // namespace

void require_room_for_pool(const Plan& pool, std::vector<NodeInfo> nodes) {
  std::erase_if(nodes, [](const NodeInfo& node) { return !node.alive; });
  const NamedAmounts each = named_amounts(pool.pool.cpus, pool.pool.gpus, pool.pool.resources);
  NamedAmounts total;
  double fitting = 0;
  for (const NodeInfo& node : nodes) {
    const NamedAmounts capacity = named_amounts(node.capacity.cpus, node.capacity.gpus, node.capacity.custom);
    for (const auto& [name, amount] : capacity) total[name] += amount;
    fitting += actors_that_fit(each, capacity);
  }
  NamedAmounts needed = held_by_pools(pool);
  ++needed["cpus"];
  for (const auto& [name, amount] : needed) {
    if (amount <= total[name] + amount_slack) continue;
    const bool is_singular = amount == 1 && (name == "cpus" || name == "gpus");
    throw Unschedulable{
        fmt::format("the plan's pools of actors and one task need {:g} {} at once, and the cluster has {:g}",
                    amount, is_singular ? name.substr(0, 3) : name, total[name])};
  }
  if (fitting < pool.pool.actors) {
    throw Unschedulable{fmt::format("only {} of the pool's {} actors fit the cluster's nodes and GPUs",
                                    fitting, pool.pool.actors)};
  }
}

}  // namespace troupe::datasets::detail
