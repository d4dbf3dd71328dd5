#pragma once

#include <troupe/runtime/cluster_info.hpp>
#include <troupe/runtime/future.hpp>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace troupe {

enum class GroupStrategy : std::uint8_t {
  Pack,          ///< On as few nodes as fit.
  Spread,        ///< On as many nodes as fit.
  StrictPack,    ///< All on one node.
  StrictSpread,  ///< Each on a node of its own.
};

struct GroupOptions {
  /// The resources to reserve, as 1 to 10,000 bundles. A bundle is a set of resources on a single node.
  std::vector<Resources> bundles;
  GroupStrategy strategy = GroupStrategy::Pack;
  /// If no current nodes could ever hold the group, warn and wait for new nodes instead of failing.
  bool wait_for_nodes = false;
};

/// Bundles of resources, reserved all or nothing. They are given back when the last copy of this
/// handle, and the last task or actor placed in them, is gone. It can be passed to tasks.
class PlacementGroup {
 public:
  PlacementGroup() = default;
  /// For Troupe's own use. Ask a `Context` for a group.
  explicit PlacementGroup(Future<std::vector<NodeId>> nodes) : nodes_{std::move(nodes)} {}

  /// Settles with each bundle's node once all are reserved, or with Unschedulable.
  [[nodiscard]] const Future<std::vector<NodeId>>& ready() const { return nodes_; }

  MSGPACK_DEFINE(nodes_)

 private:
  Future<std::vector<NodeId>> nodes_;
};

/// How one task runs. Bad values are refused by `call` with InvalidArgument.
struct CallOptions {
  /// The CPUs to reserve while the task runs. Fractions are allowed. This is a count for scheduling, and does
  /// not limit the task's threads. It may be 0 only if the task asks for another resource.
  double cpus = 1;
  double gpus = 0;  ///< Whole GPUs, or a fraction of one.
  /// The bytes of memory to reserve. This is a count for scheduling; `memory_limit` enforces a limit.
  std::uint64_t memory = 0;
  /// The amounts of custom resources to reserve, by the names in `NodeOptions::resources`.
  std::map<std::string, double> resources;
  Labels labels;               ///< Only nodes that have all of these.
  std::optional<NodeId> node;  ///< Only this node.
  PlacementGroup group;        ///< Take the resources from this group.
  std::optional<int> bundle;   ///< From this bundle of `group`, rather than from any.
  /// Place tasks on the nodes in round-robin order.
  bool spread = false;
  /// Prefer the node that holds most of the argument bytes. The default is the cluster's setting.
  std::optional<bool> locality;
  /// If no current node could ever run the task, warn and wait for new nodes instead of failing.
  bool wait_for_nodes = false;
  int retries = 3;                     ///< Further runs after a crash. An exception is never retried.
  std::optional<Duration> time_limit;  ///< From the start of the run. Past it, the worker is ended.
  std::optional<int> max_calls;        ///< Run in a fresh worker that is replaced after this many calls.
  std::optional<int> stream_window;    ///< Items that a stream may run ahead of its reader; 16 by default.
  /// Bytes of real memory, past which the task is stopped. It gets a fresh worker, as with `max_calls = 1`.
  std::optional<std::uint64_t> memory_limit;
};

/// How one call of an actor's method runs.
struct MethodOptions {
  int retries = 0;                     ///< Further runs, on the restarted actor, after a crash.
  std::optional<Duration> time_limit;  ///< Past it the call fails and is asked to stop. The actor lives on.
  std::optional<int> stream_window;    ///< As for a task.
};

/// Where an actor runs and how long it lives. The placement fields mean what they do for a task.
struct ActorOptions {
  std::string name;        ///< A named actor lives until it is killed or its program ends.
  std::string name_space;  ///< Names are unique within one namespace.
  bool detached = false;   ///< Outlive the program too. Needs a name.
  double cpus = 0;
  double gpus = 0;
  std::uint64_t memory = 0;
  std::map<std::string, double> resources;
  Labels labels;
  std::optional<NodeId> node;
  PlacementGroup group;
  std::optional<int> bundle;
  bool spread = false;
  bool wait_for_nodes = false;
  int restarts = 0;  ///< Times to construct it again after a crash.
  /// Calls that may be under way at once. They share one thread, and take turns where they wait.
  int concurrency = 1;
  bool shared_worker = false;  ///< Share a process with other such actors. Takes no placement fields.
  std::optional<std::uint64_t> memory_limit;  ///< Bytes of real memory, past which it is stopped.
  /// Store the members that its class keeps, under its name. Each answer waits until they are on disk.
  bool durable = false;
  /// For a durable actor that can lose its last changes: answers do not wait, and it is stored this often.
  std::optional<Duration> snapshot_every;
};

}  // namespace troupe
