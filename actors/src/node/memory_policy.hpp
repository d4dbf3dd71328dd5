#pragma once

// Which workers the memory monitor stops.
//
// MEMORY-1 (relief): workers are stopped only if their loss brings the memory back within its bound.
// MEMORY-2 (tasks first): an actor is stopped only past its own limit, or if stopping tasks is not enough.

#include <troupe/runtime/machine.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "protocol/address.hpp"

namespace troupe::detail {

struct WorkerMemory {
  Address address;
  int pid = 0;
  bool hosts_actors = false;
  std::string name;         ///< Its actor's class or its running task. Empty if it has neither.
  bool busy = false;        ///< A call is running.
  bool unleased = false;    ///< It is only kept for later tasks.
  bool stopped = false;     ///< It has been killed, and its bytes are about to be free.
  std::uint64_t limit = 0;  ///< Its task's or actor's own. 0 for none.
  std::uint64_t bytes = 0;
  std::uint64_t growth = 0;  ///< Since it was last measured.
};

struct NodeMemory {
  std::vector<WorkerMemory> workers;
  std::optional<std::uint64_t> limit;  ///< On the workers together.
  std::vector<MemoryBound> bounds;     ///< Shared with other processes, perhaps with other nodes.
};

struct Victim {
  Address worker;
  std::uint64_t bytes = 0;
  std::string why;       ///< The limit that was reached, and the largest users.
  bool crowded = false;  ///< Other tasks hold memory here, so a later run may fit.
};

/// How much of a bound with this limit is kept free.
[[nodiscard]] std::uint64_t safety_margin(std::uint64_t limit);

/// Unleased workers go first, then tasks, then actors. Of those whose loss would be enough, the one that has
/// just grown most is chosen, or else the largest. Workers under 8 MiB go last, and never for a shared bound.
///
/// Nodes that share a bound do not talk about it. A node acts sooner the more of the memory it holds, and
/// sooner for tasks than for actors, so the one with the best victim relieves the others.
[[nodiscard]] std::vector<Victim> choose_victims(NodeMemory node);

}  // namespace troupe::detail
