#pragma once

// What a cluster really uses, and what its calls are doing. Each function waits for the actors that know, and
// throws Unsupported if the head is of a release without them.

#include <troupe/actors/cluster_state.hpp>
#include <troupe/runtime/machine.hpp>
#include <troupe/runtime/monitoring_info.hpp>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace troupe {

/// Of a process and all that it has started, or of a node's processes together.
struct Usage {
  double cpu_percent = 0;  ///< Of one core, since the measurement before.
  double cpu_seconds = 0;
  std::uint64_t rss_bytes = 0;        ///< Pages that the processes share count about once.
  std::optional<double> gpu_percent;  ///< The mean load of the GPUs that it holds, whoever causes that.
  std::uint64_t gpu_memory_bytes = 0;
};

struct GpuUsage {
  std::string uuid;
  std::optional<double> percent;
  std::uint64_t used_bytes = 0;
  std::uint64_t total_bytes = 0;  ///< 0 if the driver does not say.
};

struct NodeUsage {
  NodeId node{};
  Usage usage;
  MemoryBound machine;  ///< Of the machine and its control groups, the one with the least room.
  StoreStats store;
  std::vector<GpuUsage> gpus;
};

struct ProcessUsage {
  enum class Role : std::uint8_t { Tasks, Actors, Job, Driver };

  std::string id;
  NodeId node{};
  int pid = 0;
  Role role = Role::Tasks;
  Origin origin;
  std::string actor_type;
  std::string running;  ///< The name of the call that runs at this moment.
  Resources held;
  Usage usage;
};

/// An unfinished call of a task or method, or one that has recently ended.
struct CallInfo {
  std::string id;
  std::string name;
  CallState state = CallState::Queued;
  Origin origin;      ///< Of its worker if it has reached one, and else of its caller.
  std::string actor;  ///< An id. Empty for a task.
  NodeId node{};      ///< This and `pid` are its worker's, or zero.
  int pid = 0;
  Duration age{};  ///< Since it was made, or since it ended.
  std::optional<Duration> ran;
  std::string waits_for;
  std::string failure;
};

struct ActorQueue {
  std::uint64_t queued = 0;  ///< In its mailbox, and held back by its callers.
  std::uint64_t running = 0;
};

/// How far `inspect_cluster` looks. Each level includes those before it.
enum class InspectionDepth : std::uint8_t {
  Usage,  ///< It wakes no worker.
  Queues,
  Calls,
};

struct Inspection {
  std::vector<NodeUsage> nodes;
  std::vector<ProcessUsage> processes;
  std::map<std::string, ActorQueue> queues;  ///< By id, of the actors that have calls.
  std::vector<CallInfo> calls;               ///< The unfinished, oldest first; then the ended, newest first.
  std::uint64_t calls_left_out = 0;          ///< Unfinished ones past the limits of a listing.
  std::vector<NodeId> silent_nodes;
};

/// It waits for a frozen process or node for at most 3 s, and then goes without it.
[[nodiscard]] Inspection inspect_cluster(const Context& context, InspectionDepth depth);

struct ActorRecord {
  ActorInfo info;
  Origin origin;
  Resources held;
  std::string process;  ///< The id of the last worker that it had.
  bool shares_worker = false;
};

/// Whether `list_actor_records` includes actors that have ended.
enum class WithDead : bool { No, Yes };
/// The actors of `list_actors`, with their origins and resources. With `WithDead::Yes`, those of
/// `list_dead_actors` follow. Blocks until the head answers.
[[nodiscard]] std::vector<ActorRecord> list_actor_records(const Context& context, WithDead with_dead);

/// These take an id from a listing, and throw NotFound unless that actor is there.
void kill_actor(const Context& context, std::string_view id);
/// Starts the actor's next life, without spending one of its restarts. Its running calls get 3 s to end, and
/// then its worker is killed. Throws InvalidArgument if it is neither detached, durable nor has restarts.
void restart_actor(const Context& context, std::string_view id);
/// The same as `actor_log`, for an actor of a standalone cluster that is not detached.
[[nodiscard]] std::string actor_log_by_id(const Context& context, std::string_view id);

struct UsageSample {
  Duration age{};
  Usage usage;
  std::uint64_t store_bytes = 0;  ///< These two are for a node.
  std::uint64_t spilled_bytes = 0;
};

enum class UsageSubject : std::uint8_t { Node, Job, Process };
/// At most 300 samples, oldest first, and the older the further apart. Only a standalone cluster takes them.
[[nodiscard]] std::vector<UsageSample> usage_history(const Context& context, UsageSubject subject,
                                                     std::string_view id);

/// The counts of calls, and programs' own metrics, in the order of their names.
[[nodiscard]] std::vector<MetricSeries> read_metrics(const Context& context);

struct Stack {
  std::string title;                ///< Names a thread or a waiting fiber.
  std::vector<std::string> frames;  ///< Innermost first.
};

struct ProcessStacks {
  int pid = 0;
  std::string name;
  std::vector<Stack> stacks;
  std::string problem;  ///< Why some or all are missing.
};

/// Of one of the node's processes in an Inspection, and of those that it has started. Each thread is stopped
/// for a moment. Throws Unsupported unless the node was started by the `troupe` command.
[[nodiscard]] std::vector<ProcessStacks> read_stacks(const Context& context, NodeId node, int pid);

/// The last 64 to 128 KiB that a node's workers have printed, with the crashes among them.
[[nodiscard]] std::string node_output(const Context& context, NodeId node);

}  // namespace troupe
