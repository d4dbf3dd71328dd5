#pragma once

// How processes and nodes join a cluster, and how their deaths are reported.

#include <troupe/runtime/cluster_info.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "protocol/rpc.hpp"

namespace troupe::detail {

inline constexpr std::uint32_t protocol_version = 1;

// Connecting to a node.

/// A process's first message to its node. Its form is the same in every protocol version.
struct Hello {
  std::uint32_t version = protocol_version;
  Address self;  ///< Empty for a driver, which is given one.
};
/// Also tells a driver why its node is leaving the cluster.
struct Refused {
  std::string why;
};

/// What every process of a job is told.
struct JobSettings {
  Settings settings;
  bool timeline = false;
  Duration warn_after{};
};
struct Welcome {
  Address self;
  JobId job;
  JobSettings settings;
  std::string folder;      ///< Holds the sockets of this node's processes.
  std::string arena_path;  ///< Opens the store's shared memory.
  std::uint64_t arena_bytes = 0;
  bool locality = true;
  std::vector<std::string> gpus;
  bool needs_bundle = false;  ///< Other nodes cannot see this machine's programs.
};
/// From the router to its node.
struct ProcessConnected {
  Address process;
};
struct ProcessDisconnected {
  Address process;
};

// Deaths.

/// To a process's node, which answers with ProcessGone when it ends, or at once if it has.
struct Watch {
  Address process;
};
struct ProcessGone {
  Address process;
  ObjectId culprit;  ///< The call that was running.
  std::string report;
  bool with_node = false;
};
/// Reaches every actor and process.
struct NodeGone {
  NodeId node{};
  std::string why;
};

// The memory monitor.

/// A lower limit is taken for a mistake of units.
inline constexpr std::uint64_t smallest_memory_limit = std::uint64_t{1} << 20U;

/// To a worker's node. It replaces the worker's limit; 0 is none.
struct LimitWorkerMemory {
  Address worker;
  std::uint64_t bytes = 0;
};
/// To the head, before LaunchActor.
struct LimitActorMemory {
  ObjectId actor;
  std::uint64_t bytes = 0;
};
/// Precedes the WorkerExited and each ProcessGone of a worker that the monitor has stopped.
struct WorkerOutOfMemory {
  Address worker;
  bool crowded = false;  ///< Other tasks held memory too, so a later run may fit.
};
/// To followers, before the ActorState that tells of the end of the actor's worker.
struct ActorOutOfMemory {
  ObjectId actor;
};

// Membership.

struct JoinNode {
  NodeInfo info;
  std::string endpoint;
  bool visitor = false;
};
struct NodeReachable {
  NodeId node{};
  std::string endpoint;
};
struct NodeUnreachable {
  NodeId node{};
};
/// From a node to the head, which echoes it.
struct Heartbeat {
  Time sent;
};
struct ListNodes {
  using Response = std::vector<NodeInfo>;
  Ticket ticket{};
};
/// To a node, once work can be placed on it.
struct NodeJoined {};
/// To a node that has joined, and to its router: how long to wait for a silent head. A head of the first
/// release sends none.
struct HeadGrace {
  Duration time{};
};
/// To a node's own router, which tells its programs and the other nodes why, and ends the node.
struct LeaveCluster {
  std::string why;
};
/// Passed on from the head to the placement actor, and from there to the node.
struct DrainNode {
  using Response = Nothing;
  Ticket ticket{};
  NodeId node{};
};

// Between two routers that have agreed in the handshake to resume their link. Offsets count the bytes of
// all the frames that one has sent the other, except for these three and heartbeats.

/// The first frame of each connection. The frames after it are those from `offset` on.
struct LinkStart {
  std::uint64_t number = 0;  ///< Of this connection among the sender's. It sends on the latest alone.
  std::uint64_t offset = 0;
};

struct LinkAck {
  std::uint64_t received = 0;
};

/// The sender has given the receiver up, so a new connection would not help.
struct LinkEnded {
  std::string why;
};

}  // namespace troupe::detail
