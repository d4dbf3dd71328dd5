#pragma once

#include <troupe/runtime/ids.hpp>

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace troupe {

using Labels = std::map<std::string, std::string>;

/// Text that the driver hands to every worker.
using Settings = std::map<std::string, std::string>;

/// Amounts of what a node has, or of what a bundle reserves.
struct Resources {
  double cpus = 0;
  double gpus = 0;
  std::uint64_t memory = 0;  ///< Bytes. Used for placement, and not enforced.
  std::map<std::string, double> custom;

  bool operator==(const Resources&) const = default;
};

struct NodeInfo {
  NodeId id{};
  bool alive = true;
  std::string host;
  int pid = 0;  ///< Of the node's own process.
  Labels labels;
  Resources capacity;
  Resources available;
  std::vector<std::string> gpus;  ///< UUIDs.
  std::string why_no_gpus;        ///< A sentence, when `gpus` is empty.
};

/// Why the placement actor chose a node.
enum class PlacementReason : std::uint8_t {
  Affinity,      ///< The caller named the node.
  Group,         ///< It holds the bundle of a placement group.
  Locality,      ///< It holds most of the argument bytes.
  DataNodeFull,  ///< The node with the arguments had no room, or does not match the request.
  DataNodeDead,  ///< The node with the arguments is gone.
  CallersNode,   ///< The caller runs there, and it had room.
  LeastLoaded,   ///< Of the nodes with room, it had the least to do.
  Spread,        ///< Of the nodes with room, it was chosen longest ago.
  WaitingWorker  ///< A worker there was idle because its task is waiting in get().
};

/// One lease granted by the placement actor. A lease serves many calls.
struct PlacementDecision {
  std::string what;  ///< The task or actor that asked first.
  NodeId node{};
  PlacementReason reason = PlacementReason::LeastLoaded;
};

/// The state of one node's object store.
struct StoreStats {
  std::uint64_t capacity_bytes = 0;
  std::uint64_t memory_bytes = 0;    ///< Held in shared memory.
  std::uint64_t spilled_bytes = 0;   ///< Held on disk.
  std::uint64_t received_bytes = 0;  ///< Copied from other nodes since the start.
  std::uint64_t blocks = 0;
};

/// Where a large value is kept.
struct Location {
  NodeId node{};
  std::uint64_t bytes = 0;
};

/// One line for the driver's log.
struct LogRecord {
  enum class Kind : std::uint8_t { Stdout, Stderr, Warning };

  Kind kind = Kind::Warning;
  std::string source;  ///< "troupe", or a worker such as "Counter pid=71 node=1".
  std::string text;
};

}  // namespace troupe
