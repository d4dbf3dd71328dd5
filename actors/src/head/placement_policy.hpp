#pragma once

// The placement decisions, as pure functions of a snapshot.

#include <troupe/runtime/cluster_info.hpp>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "protocol/lease_messages.hpp"

namespace troupe::detail {

/// Somewhere that work can go: a node, or a placement group's bundle on one.
struct Site {
  NodeId node{};
  bool alive = true;
  bool open = true;  ///< Not while it drains, nor on a visitor's node.
  Labels labels;
  Amounts capacity;
  Amounts available;
  std::vector<std::int64_t> gpu_room;  ///< What is free of each of the node's GPUs.
  int leases = 0;
  std::uint64_t last_chosen = 0;
  std::vector<std::string> gpu_uuids;

  /// The GPU shares that `need` would get here now, or nothing if it does not fit. The label
  /// `troupe.gpu` among `wanted` narrows the choice to the GPU with that UUID.
  [[nodiscard]] std::optional<std::vector<GpuShare>> fit(const Amounts& need,
                                                         const Labels& wanted = {}) const;
  void take(const Amounts& amounts, std::span<const GpuShare> gpus);
  void give_back(const Amounts& amounts, std::span<const GpuShare> gpus);
};

struct RunOn {
  std::size_t site = 0;
  PlacementReason reason = PlacementReason::LeastLoaded;
  std::vector<GpuShare> gpus;
};
struct WaitForRoom {};
struct Infeasible {
  std::string why;
};
using Placement = std::variant<RunOn, WaitForRoom, Infeasible>;

/// Whether a label among a demand's only informs the placement actor, and asks nothing of a node.
[[nodiscard]] bool is_hint(std::string_view label);

/// Whether `demand` allows the site at `index`, whatever room it has.
[[nodiscard]] bool allows(const Demand& demand, const Site& site, std::size_t index);

/// Whether `demand` would fit one of the sites if that were empty.
[[nodiscard]] bool is_feasible(const Demand& demand, std::span<const Site> sites);

/// The node to prefer for a request from `from`. The head, which asks for actors, has none.
[[nodiscard]] inline std::optional<NodeId> node_of_caller(Address from) {
  return from.is_process() ? std::optional{from.node} : std::nullopt;
}

/// Of the allowed sites with room, picks the data's node, else `caller`'s, else the least loaded; a tie
/// goes to the first.
///
/// PLACE-1 (locality is gated): data counts only through `demand.data_node`, which is empty when locality is
/// off.
[[nodiscard]] Placement place(const Demand& demand, std::optional<NodeId> caller,
                              std::span<const Site> sites);

/// Finds a node for each of `bundles`, or for none. `kept` are the nodes of the group's other bundles.
[[nodiscard]] std::optional<std::vector<RunOn>> plan_group(std::span<const Amounts> bundles,
                                                           GroupStrategy strategy,
                                                           std::span<const NodeId> kept,
                                                           std::vector<Site> nodes);

}  // namespace troupe::detail
