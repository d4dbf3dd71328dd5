#pragma once

#include <troupe/runtime/cluster_info.hpp>
#include <troupe/runtime/registry.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "network/peer_connector.hpp"

namespace troupe::detail {

/// Which of the visible GPUs a node takes when it is given no list: every `stride`th from `first`.
struct GpuAssignment {
  std::uint32_t first = 0;
  std::uint32_t stride = 1;
  std::vector<std::string> taken;  ///< By nodes that were given a list.
};

/// The first two are names for messages and for removal. The node uses those folders by their descriptors.
struct NodeFolders {
  std::string sockets;  ///< Private to the user, and shared by an embedded cluster's nodes.
  std::string spill;
  std::string state;  ///< This and the next two are for a standalone node that takes work.
  std::string bundles;
  std::string bundle_scratch;
  std::string durable;  ///< For node 1. Empty if the cluster stores no durable state.
};

struct NodeSettings {
  NodeInfo info;
  std::optional<GpuAssignment> gpu_assignment;
  std::uint64_t store_bytes = 0;
  std::optional<std::uint64_t> memory_limit;
  std::optional<std::uint64_t> gpu_store_bytes;
  NodeFolders folders;
  ClusterConfig cluster;
  std::string endpoint;
};

/// The descriptors that a node's process is started with.
namespace node_descriptor {
/// The node writes a byte to it on joining, and ends when it closes. While it needs longer, it writes more.
inline constexpr int lifeline = 3;
inline constexpr int settings = 4;
inline constexpr int private_listener = 5;
inline constexpr int peer_listener = 6;
/// The private listener's file. Programs and workers connect through this descriptor.
inline constexpr int private_socket_file = 7;
inline constexpr int socket_folder = 8;
inline constexpr int spill_folder = 9;
}  // namespace node_descriptor

/// What a node writes to its lifeline when it has been drained. Its exit status may never reach its parent.
inline constexpr char drained_mark = 'D';

/// Turns this process into a node. Node 1 also starts the head, as another process of `code`'s program.
[[noreturn]] void run_node(const Registry& code);

}  // namespace troupe::detail
