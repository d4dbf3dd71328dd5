#include "head/ledger.hpp"

#include <algorithm>
#include <ranges>

#include "head/snapshot.hpp"

namespace troupe::detail {

const LeaseHolder* Lease::holder(Address address) const {
  const auto found = std::ranges::find(holders, address, &LeaseHolder::address);
  return found == holders.end() ? nullptr : &*found;
}

bool Group::complete() const { return std::ranges::all_of(bundles, &Site::alive); }

std::vector<Amounts> Group::missing_bundles() const {
  std::vector<Amounts> missing;
  for (const Site& bundle : bundles) {
    if (!bundle.alive) missing.push_back(bundle.capacity);
  }
  return missing;
}

std::vector<NodeId> Group::kept_nodes() const {
  std::vector<NodeId> kept;
  for (const Site& bundle : bundles) {
    if (bundle.alive) kept.push_back(bundle.node);
  }
  return kept;
}

std::optional<std::vector<RunOn>> Group::plan(std::vector<Site> nodes) const {
  return plan_group(missing_bundles(), request.strategy, kept_nodes(), std::move(nodes));
}

void Ledger::add_node(const NodeInfo& info) {
  const Amounts capacity = Amounts::from(info.capacity);
  infos_.push_back(info);
  nodes_.push_back({.node = info.id,
                    .labels = info.labels,
                    .capacity = capacity,
                    .available = capacity,
                    .gpu_room = std::vector(info.gpus.size(), Amounts::unit),
                    .gpu_uuids = info.gpus});
}

void Ledger::remove_node(NodeId node) {
  for (auto next = leases_.begin(); next != leases_.end();) {
    const auto& [id, lease] = *next++;
    if (lease.node == node) end(id);
  }
  for (auto& [id, group] : groups_) {
    for (std::size_t i = 0; i < group.bundles.size(); ++i) {
      if (group.bundles[i].node != node) continue;
      group.bundles[i].alive = false;
      group.homes[i].reset();
    }
  }
  for (Site& site : nodes_) {
    if (site.node == node) site.alive = false;
  }
}

std::vector<NodeInfo> Ledger::node_infos() const {
  std::vector<NodeInfo> infos = infos_;
  for (std::size_t i = 0; i < infos.size(); ++i) {
    infos[i].alive = nodes_[i].alive;
    infos[i].available = nodes_[i].alive ? nodes_[i].available.to_resources() : Resources{};
  }
  std::ranges::sort(infos, {}, &NodeInfo::id);
  return infos;
}

void Ledger::close_node(NodeId node) {
  for (Site& site : nodes_) {
    if (site.node == node) site.open = false;
  }
}

std::vector<std::string> Ledger::gpus_of(const Lease& lease) const {
  std::vector<std::string> uuids;
  uuids.reserve(lease.gpus.size());
  for (const GpuShare& share : lease.gpus)
    uuids.push_back(std::ranges::find(infos_, lease.node, &NodeInfo::id)->gpus[share.index]);
  return uuids;
}

const std::vector<Site>& Ledger::sites(const std::optional<ObjectId>& group) const {
  return group ? groups_.at(*group).bundles : nodes_;
}

std::vector<Site> Ledger::emptied_nodes(const Group& group) const {
  std::vector<Site> nodes = nodes_;
  for (Site& node : nodes) {
    node.available = node.capacity;
    std::ranges::fill(node.gpu_room, Amounts::unit);
  }
  for (std::size_t i = 0; i < group.homes.size(); ++i) {
    if (const auto& home = group.homes[i]) nodes[home->site].take(group.bundles[i].capacity, home->gpus);
  }
  return nodes;
}

Site& Ledger::site_of(const Lease& lease) {
  return lease.asked.demand.group ? groups_.at(*lease.asked.demand.group).bundles[lease.site]
                                  : nodes_[lease.site];
}

LeaseId Ledger::grant(Lease lease, const RunOn& where) {
  const LeaseId id = next_id(last_lease_);
  lease.site = where.site;
  lease.gpus = where.gpus;
  Site& site = site_of(lease);
  site.take(lease.asked.demand.need, lease.gpus);
  site.last_chosen = static_cast<std::uint64_t>(id);
  lease.node = site.node;
  leases_[id] = std::move(lease);
  return id;
}

void Ledger::end(LeaseId id) {
  const auto entry = leases_.extract(id);
  if (!entry) return;
  const Lease& lease = entry.mapped();
  site_of(lease).give_back(lease.asked.demand.need, lease.gpus);
  blocked_.erase(id);
  if (lease.asked.demand.group) remove_if_unused(*lease.asked.demand.group);
}

Lease* Ledger::find(LeaseId id) {
  const auto found = leases_.find(id);
  return found == leases_.end() ? nullptr : &found->second;
}

void Ledger::set_blocked(LeaseId id, bool blocked) {
  if (blocked && leases_.contains(id)) {
    blocked_.insert(id);
  } else {
    blocked_.erase(id);
  }
}

void Ledger::add_group(ReserveGroup request) {
  Group& group = groups_[request.group];
  for (const Amounts& bundle : request.bundles) group.bundles.push_back({.alive = false, .capacity = bundle});
  group.homes.resize(group.bundles.size());
  group.request = std::move(request);
}

void Ledger::reserve(Group& group, const std::vector<RunOn>& plan) {
  auto next = plan.begin();
  for (std::size_t i = 0; i < group.bundles.size(); ++i) {
    Site& bundle = group.bundles[i];
    if (bundle.alive) continue;
    const RunOn& home = group.homes[i].emplace(*next++);
    Site& node = nodes_[home.site];
    node.take(bundle.capacity, home.gpus);
    bundle = {.node = node.node,
              .labels = node.labels,
              .capacity = bundle.capacity,
              .available = bundle.capacity,
              .gpu_room = std::vector<std::int64_t>(node.gpu_room.size()),
              .gpu_uuids = node.gpu_uuids};
    for (const GpuShare& share : home.gpus) bundle.gpu_room[share.index] = share.amount;
  }
}

bool Ledger::evacuate(Group& group) {
  const auto must_move = [&](std::size_t bundle) { return !nodes_[group.homes[bundle]->site].open; };
  const auto bundles = std::views::iota(std::size_t{0}, group.bundles.size());
  if (!group.complete() || std::ranges::none_of(bundles, must_move)) return false;
  Group moved = group;
  for (const std::size_t i : bundles) moved.bundles[i].alive = !must_move(i);
  const auto plan = moved.plan(nodes_);
  if (!plan) return false;

  std::vector<Lease*> staying;
  for (auto& [id, lease] : leases_) {
    if (lease.asked.demand.group != group.request.group || !must_move(lease.site)) continue;
    if (!lease.worker) return false;  // If its node is lost first, it is asked for again, in the group.
    staying.push_back(&lease);
  }
  for (const std::size_t i : bundles) {
    if (must_move(i)) nodes_[group.homes[i]->site].give_back(group.bundles[i].capacity, group.homes[i]->gpus);
  }
  for (Lease* lease : staying) {
    lease->site = group.homes[lease->site]->site;
    lease->asked.demand.group.reset();
    lease->asked.demand.bundle.reset();
    nodes_[lease->site].take(lease->asked.demand.need, lease->gpus);
  }
  group = std::move(moved);
  reserve(group, *plan);
  return true;
}

void Ledger::release_group(ObjectId id) {
  if (Group* group = find_group(id)) {
    group->released = true;
    remove_if_unused(id);
  }
}

Group* Ledger::find_group(ObjectId id) {
  const auto found = groups_.find(id);
  return found == groups_.end() || found->second.released ? nullptr : &found->second;
}

void Ledger::remove_if_unused(ObjectId id) {
  const Group& group = groups_.at(id);
  if (!group.released ||
      std::ranges::any_of(group.bundles, [](const Site& bundle) { return bundle.leases > 0; }))
    return;
  for (std::size_t i = 0; i < group.homes.size(); ++i) {
    if (const auto& home = group.homes[i])
      nodes_[home->site].give_back(group.bundles[i].capacity, home->gpus);
  }
  groups_.erase(id);
}

void Ledger::persist(Snapshot& snapshot) {
  snapshot(infos_, nodes_, leases_, blocked_, groups_, last_lease_);
}

}  // namespace troupe::detail
