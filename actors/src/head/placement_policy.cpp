#include "head/placement_policy.hpp"

#include <troupe/actors/detail/operations.hpp>
#include <troupe/runtime/options.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <tuple>

#include "protocol/device_messages.hpp"

namespace troupe::detail {
namespace {

constexpr const char* gpu_label = "troupe.gpu";

bool has_labels(const Site& site, const Labels& wanted) {
  return std::ranges::all_of(wanted, [&](const auto& label) {
    if (is_hint(label.first)) return true;
    if (label.first == gpu_label) return std::ranges::count(site.gpu_uuids, label.second) > 0;
    const auto found = site.labels.find(label.first);
    return found != site.labels.end() && found->second == label.second;
  });
}

bool is_data_gpu(std::uint32_t index, const Labels& wanted) {
  const auto label = wanted.find(data_gpu_label);
  return label != wanted.end() && label->second == std::to_string(index);
}

bool has_data_gpu(const Demand& demand, std::span<const GpuShare> gpus) {
  const auto has_data = [&](const GpuShare& share) { return is_data_gpu(share.index, demand.labels); };
  return !demand.labels.contains(data_gpu_label) || std::ranges::any_of(gpus, has_data);
}

bool names_too_few_gpus(const Demand& demand) {
  return demand.need.gpus > Amounts::unit && demand.labels.contains(gpu_label);
}

std::string why_none_allowed(const Demand& demand, std::span<const Site> sites) {
  if (demand.bundle && static_cast<std::size_t>(*demand.bundle) >= sites.size()) {
    return fmt::format("it asks for bundle {}, and its group has {}", *demand.bundle, sites.size());
  }
  const auto is_named = [&](const Site& site) { return site.alive && site.open && site.node == demand.node; };
  if (demand.node && std::ranges::none_of(sites, is_named)) {
    return fmt::format("it asks for node {}, which is not {}", troupe::to_string(*demand.node),
                       demand.group ? "in its group" : "alive and taking work");
  }
  std::string labels;
  for (const auto& [key, value] : demand.labels)
    labels += is_hint(key) ? "" : fmt::format(" {}={}", key, value);
  return fmt::format("no {} has the labels{}", demand.node || demand.group ? "node that it may use" : "node",
                     labels);
}

Infeasible explain(const Demand& demand, std::span<const Site> sites) {
  std::string shortages;
  int allowed = 0;
  for (std::size_t i = 0; i < sites.size(); ++i) {
    if (!allows(demand, sites[i], i) || ++allowed > 4) continue;
    shortages +=
        fmt::format("; {} lacks {} (it has {})",
                    demand.group ? fmt::format("bundle {}", i) : "node " + troupe::to_string(sites[i].node),
                    sites[i].capacity.lacks(demand.need).value_or("room"), to_string(sites[i].capacity));
  }
  if (allowed == 0) return {why_none_allowed(demand, sites)};
  return {fmt::format("it needs {}, which no {} has{}", to_string(demand.need),
                      demand.group ? "bundle" : "node", shortages)};
}

double load_of(const Site& site) {
  const auto capacity = static_cast<double>(site.capacity.cpus);
  return capacity > 0 ? 1 - (static_cast<double>(site.available.cpus) / capacity) : 0;
}

PlacementReason reason_for(const Demand& demand, std::optional<NodeId> caller, NodeId chosen,
                           std::span<const Site> sites) {
  if (demand.node) return PlacementReason::Affinity;
  if (demand.data_node == chosen) return PlacementReason::Locality;
  if (demand.group) return PlacementReason::Group;
  if (demand.spread) return PlacementReason::Spread;
  if (demand.data_node) {
    const bool alive = std::ranges::any_of(
        sites, [&](const Site& site) { return site.alive && site.node == demand.data_node; });
    return alive ? PlacementReason::DataNodeFull : PlacementReason::DataNodeDead;
  }
  return caller == chosen ? PlacementReason::CallersNode : PlacementReason::LeastLoaded;
}

/// Searches for a group's nodes, largest bundle first, and backs out of dead ends for a bounded time.
class GroupPlanner {
 public:
  GroupPlanner(std::span<const Amounts> bundles, GroupStrategy strategy, std::span<const NodeId> kept,
               std::vector<Site> nodes)
      : bundles_{bundles},
        strategy_{strategy},
        nodes_{std::move(nodes)},
        order_(bundles.size()),
        plan_(bundles.size()) {
    for (const Site& node : nodes_) uses_.push_back(std::ranges::count(kept, node.node));
    std::iota(order_.begin(), order_.end(), std::size_t{0});
    std::ranges::sort(order_, std::greater{}, [&](std::size_t i) {
      const Amounts& bundle = bundles[i];
      return std::tuple{bundle.gpus, bundle.custom.size(), bundle.cpus, bundle.memory, bundles.size() - i};
    });
  }

  std::optional<std::vector<RunOn>> plan() {
    if (strategy_ == GroupStrategy::Pack) {
      strategy_ = GroupStrategy::StrictPack;
      if (search(0)) return plan_;
      strategy_ = GroupStrategy::Pack;
      dead_ends_ = 0;
    }
    return search(0) ? std::optional{plan_} : std::nullopt;
  }

 private:
  static constexpr int max_dead_ends = 10'000;

  std::vector<std::size_t> candidates() const {
    const bool any_used = std::ranges::any_of(uses_, [](auto uses) { return uses > 0; });
    std::vector<std::size_t> found;
    for (std::size_t i = 0; i < nodes_.size(); ++i) {
      const bool barred = (strategy_ == GroupStrategy::StrictSpread && uses_[i] > 0) ||
                          (strategy_ == GroupStrategy::StrictPack && any_used && uses_[i] == 0);
      if (nodes_[i].alive && nodes_[i].open && !barred) found.push_back(i);
    }
    const int sign = strategy_ == GroupStrategy::Spread ? 1 : -1;
    std::ranges::sort(
        found, {}, [&](std::size_t i) { return std::tuple{sign * uses_[i], -nodes_[i].available.cpus, i}; });
    return found;
  }

  bool search(std::size_t placed) {
    if (placed == order_.size()) return true;
    const Amounts& bundle = bundles_[order_[placed]];
    for (const std::size_t i : candidates()) {
      const std::optional<std::vector<GpuShare>> gpus = nodes_[i].fit(bundle);
      if (!gpus) continue;
      nodes_[i].take(bundle, *gpus);
      ++uses_[i];
      plan_[order_[placed]] = {i, PlacementReason::Group, *gpus};
      if (search(placed + 1)) return true;
      --uses_[i];
      nodes_[i].give_back(bundle, *gpus);
      if (placed > 0 && ++dead_ends_ > max_dead_ends) break;
    }
    return false;
  }

  std::span<const Amounts> bundles_;
  GroupStrategy strategy_;
  std::vector<Site> nodes_;
  std::vector<std::size_t> order_;
  std::vector<RunOn> plan_;
  std::vector<std::ptrdiff_t> uses_;
  int dead_ends_ = 0;
};

}  // namespace

bool is_hint(std::string_view label) {
  return label == data_gpu_label || label == priority_label || label == backfill_label;
}

std::optional<std::vector<GpuShare>> Site::fit(const Amounts& need, const Labels& wanted) const {
  if (!available.covers(need)) return std::nullopt;
  const auto named = wanted.find(gpu_label);
  std::vector<GpuShare> shares;
  const std::int64_t each = std::min(need.gpus, Amounts::unit);
  for (std::int64_t left = need.gpus; left > 0; left -= each) {
    // The GPU with the arguments, or else the fullest that has room, which keeps whole ones whole.
    const auto rank = [&](std::uint32_t i) {
      return std::pair{left != each || !is_data_gpu(i, wanted), gpu_room[i]};
    };
    std::optional<std::uint32_t> best;
    for (std::uint32_t i = shares.empty() ? 0 : shares.back().index + 1; i < gpu_room.size(); ++i) {
      if (named != wanted.end() && gpu_uuids[i] != named->second) continue;
      if (gpu_room[i] >= each && (!best || rank(i) < rank(*best))) best = i;
    }
    if (!best) return std::nullopt;
    shares.push_back({*best, each});
  }
  return shares;
}

void Site::take(const Amounts& amounts, std::span<const GpuShare> gpus) {
  available -= amounts;
  for (const GpuShare& share : gpus) gpu_room[share.index] -= share.amount;
  ++leases;
}

void Site::give_back(const Amounts& amounts, std::span<const GpuShare> gpus) {
  available += amounts;
  for (const GpuShare& share : gpus) gpu_room[share.index] += share.amount;
  --leases;
}

bool allows(const Demand& demand, const Site& site, std::size_t index) {
  return site.alive && site.open && demand.node.value_or(site.node) == site.node &&
         (!demand.bundle || static_cast<std::size_t>(*demand.bundle) == index) &&
         has_labels(site, demand.labels);
}

bool is_feasible(const Demand& demand, std::span<const Site> sites) {
  if (names_too_few_gpus(demand)) return false;
  for (std::size_t i = 0; i < sites.size(); ++i) {
    if (allows(demand, sites[i], i) && sites[i].capacity.covers(demand.need)) return true;
  }
  return false;
}

Placement place(const Demand& demand, std::optional<NodeId> caller, std::span<const Site> sites) {
  if (names_too_few_gpus(demand)) {
    return Infeasible{fmt::format("it needs several GPUs, and its label {} names one", gpu_label)};
  }
  const auto rank = [&](const Site& site) {
    return std::tuple{demand.spread ? site.last_chosen : 0, site.node != demand.data_node,
                      !demand.spread && site.node != caller, load_of(site), site.leases};
  };
  // A group may have several bundles on one node, so there the search goes on.
  const std::optional<NodeId> preferred = demand.data_node ? demand.data_node : caller;
  const NodeId unbeatable = demand.spread || demand.group ? NodeId{} : preferred.value_or(NodeId{});
  std::optional<RunOn> best;
  std::invoke_result_t<decltype(rank), Site> best_rank;
  bool feasible = false;
  for (std::size_t i = 0; i < sites.size(); ++i) {
    if ((best && rank(sites[i]) >= best_rank) || !allows(demand, sites[i], i)) continue;
    feasible = feasible || sites[i].capacity.covers(demand.need);
    if (auto gpus = sites[i].fit(demand.need, demand.labels)) {
      best = {.site = i, .gpus = std::move(*gpus)};
      best_rank = rank(sites[i]);
      if (sites[i].node == unbeatable) break;
    }
  }
  if (!feasible) return explain(demand, sites);
  if (!best) return WaitForRoom{};
  best->reason = reason_for(demand, caller, sites[best->site].node, sites);
  if (best->reason == PlacementReason::Locality && !has_data_gpu(demand, best->gpus))
    best->reason = PlacementReason::DataNodeFull;
  return std::move(*best);
}

std::optional<std::vector<RunOn>> plan_group(std::span<const Amounts> bundles, GroupStrategy strategy,
                                             std::span<const NodeId> kept, std::vector<Site> nodes) {
  return GroupPlanner{bundles, strategy, kept, std::move(nodes)}.plan();
}

}  // namespace troupe::detail
