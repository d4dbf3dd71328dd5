#pragma once

// What is going on in a cluster, over all its programs. Each call waits for the actors that know.

#include <troupe/runtime/cluster_info.hpp>
#include <troupe/runtime/context.hpp>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace troupe {

/// Lists are cut off at this length.
inline constexpr std::size_t longest_listing = 10'000;

struct ActorInfo {
  enum class State : std::uint8_t { Pending, Alive, Restarting, Dead };

  std::string id;
  std::string type;
  std::string name;
  std::string name_space;
  State state = State::Pending;
  NodeId node{};  ///< Zero unless it is alive.
  bool detached = false;
  std::uint32_t restarts = 0;
  bool durable = false;
  std::string cause;  ///< Of its last restart, or of its death.
};

/// A call that a worker is running at this moment.
struct TaskInfo {
  std::string id;
  std::string name;
  NodeId node{};
  int pid = 0;
};

/// An object in one node's object store. Small values travel with their futures and are not listed.
struct ObjectInfo {
  std::string id;
  NodeId node{};
  std::uint64_t bytes = 0;
  bool spilled = false;
  bool copy = false;  ///< Fetched from another node.
  std::uint32_t readers = 0;
};

/// Resources that tasks or an actor hold.
struct LeaseInfo {
  std::string what;
  bool actor = false;
  NodeId node{};
  Resources held;
  std::vector<std::string> gpus;  ///< UUIDs.
};

/// A request for resources that has not been met.
struct PendingInfo {
  std::string what;
  Resources need;
  Duration waited{};
  std::string why;
};

/// The resources that are reserved, the requests that wait for resources, and the nodes being drained.
struct Allocations {
  std::vector<LeaseInfo> leases;
  std::vector<PendingInfo> pending;
  std::vector<NodeId> draining;
};

/// The actors of all programs that have not ended, sorted by id. Blocks until the head answers.
[[nodiscard]] std::vector<ActorInfo> list_actors(const Context& context);
/// The last 1,000 named actors that have ended, and others that were lost, oldest first.
[[nodiscard]] std::vector<ActorInfo> list_dead_actors(const Context& context);
/// The last 1 to 2 MiB of a detached actor's output, warnings and restarts. Throws NotFound if there is none.
[[nodiscard]] std::string actor_log(const Context& context, std::string_view name,
                                    std::string_view name_space = {});
/// The calls that are running now, for all programs, grouped by node. Asks each live node in turn, and blocks
/// until they have answered.
[[nodiscard]] std::vector<TaskInfo> list_tasks(const Context& context);
/// The objects of all programs, grouped by node. An object has an entry for each node that holds it. Asks
/// each live node in turn, and blocks until they have answered.
[[nodiscard]] std::vector<ObjectInfo> list_objects(const Context& context);
/// The reservations and waiting requests of all programs, in no promised order. Blocks for the answer.
[[nodiscard]] Allocations list_allocations(const Context& context);

}  // namespace troupe
