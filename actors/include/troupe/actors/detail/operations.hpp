#pragma once

// What the `troupe` command and the system actors agree on, to run jobs, read stacks and scale a cluster.

#include <troupe/actors/monitoring.hpp>
#include <troupe/runtime/options.hpp>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace troupe::detail {

/// A job's supervisor is an actor in this namespace, with the job's id as its name. The runtime neither
/// stores such actors nor pauses them while the head is silent.
inline constexpr std::string_view job_name_space = "troupe.jobs";
/// Before a job's id, it makes what the job's lease and worker are called.
inline constexpr std::string_view job_prefix = "job ";

/// Among a supervisor's labels, these two say where it stands in the queue of jobs. No node needs them.
inline constexpr const char* priority_label = "troupe.priority";
inline constexpr const char* backfill_label = "troupe.backfill_ms";

using StackReader = ProcessStacks (*)(int pid, std::span<const FiberSnapshot> fibers);
/// Call it before `serve_if_worker`. Only the command has one, so that users' programs need not link libdw.
void set_stack_reader(StackReader reader);

/// A node that the autoscaler has started has these labels.
inline constexpr const char* node_type_label = "troupe.node_type";
inline constexpr const char* machine_label = "troupe.machine";

/// Nodes that can be started on demand.
struct ExpectedNodes {
  Resources capacity;
  Labels labels;
  std::uint32_t most = 0;
};
/// From now on, a request that only such nodes could meet waits for them, where it would have been refused.
void expect_nodes(const Context& context, const std::vector<ExpectedNodes>& nodes);

/// A request that waits, and that a further node could help.
struct WaitingDemand {
  std::string what;
  std::vector<Resources> bundles;  ///< One, unless it is for a placement group.
  std::optional<GroupStrategy> strategy;
  Labels labels;
  Duration waited{};
  std::vector<NodeId> kept_nodes;  ///< Those of a group's other bundles.
};
struct NodeLoad {
  NodeInfo info;
  bool is_draining = false;
  bool is_held = false;          ///< By a lease or a placement group.
  std::uint64_t last_lease = 0;  ///< It changes with each lease that is granted there.
};
struct DemandReport {
  std::vector<NodeLoad> nodes;  ///< The live ones.
  std::vector<WaitingDemand> waiting;
};
[[nodiscard]] DemandReport list_demand(const Context& context);

/// Whether the node has a value that would be lost with it, or a driver.
[[nodiscard]] bool holds_results(const Context& context, NodeId node);

}  // namespace troupe::detail
