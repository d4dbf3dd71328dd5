#pragma once

#include <troupe/runtime/cluster_info.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace troupe::detail {

/// Which of the visible GPUs a node takes when it is given no list: every `among`th from `first`.
struct GpuDeal {
  std::uint32_t first = 0;
  std::uint32_t among = 1;
  std::vector<std::string> taken;  ///< By nodes that were given a list.
};

struct NodeSettings {
  NodeInfo info;
  std::optional<GpuDeal> gpu_deal;
  std::uint64_t store_bytes = 0;
  std::string folder;  ///< Private to the user, and shared by an embedded cluster's nodes.
  std::string spill_folder;
  std::string head_endpoint;
  std::string secret;
  bool has_network_listener = false;
  bool locality = true;
};

/// The descriptors that a node's process is started with.
namespace node_descriptor {
inline constexpr int lifeline = 3;  ///< The node ends when this closes.
inline constexpr int settings = 4;
inline constexpr int private_listener = 5;
inline constexpr int network_listener = 6;
}  // namespace node_descriptor

/// Turns this process into a node. Node 1 hosts the head and the placement actor too.
[[noreturn]] void run_node();

}  // namespace troupe::detail
