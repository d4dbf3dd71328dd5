#include "head/placement.hpp"

#include <algorithm>

#include "head/snapshot.hpp"
#include "origin.hpp"

namespace troupe::detail {

void PlacementActor::on_frame(const Frame& frame) {
  dispatch(PlacementInbox{}, frame, *this);
  // These free nothing, so no request needs a second look.
  if (is_any_of<RequestLease, PreferGpu, ReserveGroup, WorkerAssigned, ListNodes, ListPlacements,
                ListAllocations, ListWorkerLeases, ListDemand>(frame))
    return;
  for (const ProcessGone& gone : watcher_.deaths_in(frame)) on_death(gone.process);
  schedule();
}

void PlacementActor::schedule() {
  if (!draining_.empty()) evacuate_groups();
  scheduler_.schedule();
}

void PlacementActor::evacuate_groups() {
  for (const auto& entry : ledger_.groups()) {
    Group* group = ledger_.find_group(entry.first);
    if (group == nullptr || !ledger_.evacuate(*group)) continue;
    scheduler_.on_group_changed(entry.first);
    recall_from_draining();
  }
}

void PlacementActor::recall_from_draining() {
  for (auto& [id, lease] : ledger_.leases()) {
    if (lease.for_tasks() && std::ranges::count(draining_, lease.node) > 0) scheduler_.recall(id, lease);
  }
}

void PlacementActor::let_go(LeaseId id, Address holder, WorkerDisposition disposition) {
  Lease* lease = ledger_.find(id);
  if (lease == nullptr) return;
  const bool was_holder =
      std::erase_if(lease->holders, [&](const auto& held) { return held.address == holder; }) > 0;
  if (!was_holder || !lease->holders.empty()) return;
  transport_.send(node_at(lease->node), EndLease{id, disposition});
  ledger_.set_blocked(id, false);
  scheduler_.on_lease_back(*lease);
  // A GPU is free only once the process that used it has gone, which LeaseEnded reports.
  if (lease->gpus.empty()) ledger_.end(id);
}

void PlacementActor::release(ObjectId group) {
  for (auto& [id, lease] : ledger_.leases()) {
    if (lease.for_tasks() && lease.asked.demand.group == group) scheduler_.recall(id, lease);
  }
  ledger_.release_group(group);
  scheduler_.on_group_changed(group);
}

void PlacementActor::on_death(Address process) {
  scheduler_.on_death(process);
  for (auto next = ledger_.leases().begin(); next != ledger_.leases().end();) {
    let_go((next++)->first, process, WorkerDisposition::Retire);  // It may still be running an orphan.
  }
  for (auto next = ledger_.groups().lower_bound({process, 0});
       next != ledger_.groups().end() && next->first.owner == process;) {
    release((next++)->first);
  }
}

void PlacementActor::on(Address /*from*/, const JoinNode& message) {
  ledger_.add_node(message.info);
  if (message.visitor) ledger_.close_node(message.info.id);
  transport_.send(node_at(message.info.id), NodeJoined{});
  scheduler_.on_nodes_changed();
}

void PlacementActor::on(Address /*from*/, const NodeGone& message) {
  // A request whose worker had not yet started goes back to the queue.
  for (const auto& [id, lease] : ledger_.leases()) {
    if (lease.node == message.node && !lease.worker && !lease.holders.empty())
      scheduler_.request_again(lease);
  }
  ledger_.remove_node(message.node);
  std::erase(draining_, message.node);
  for (const auto& [id, group] : ledger_.groups()) {
    if (!group.complete() && !group.released) scheduler_.request_again(group);
  }
  scheduler_.on_nodes_changed();
}

void PlacementActor::on(Address /*from*/, const DrainNode& message) {
  ledger_.close_node(message.node);
  draining_.push_back(message.node);
  recall_from_draining();
  scheduler_.on_nodes_changed();
  transport_.send(node_at(message.node), message);
}

void PlacementActor::on(Address from, const ListAllocations& message) {
  Allocations listed{.draining = draining_};
  for (const auto& [id, lease] : ledger_.leases()) {
    if (listed.leases.size() == longest_listing) break;
    listed.leases.push_back({lease.asked.what, !lease.for_tasks(), lease.node,
                             lease.asked.demand.need.to_resources(), ledger_.gpus_of(lease)});
  }
  listed.pending = scheduler_.pending();
  transport_.answer(from, message, listed);
}

void PlacementActor::on(Address from, const ListNodes& message) {
  transport_.answer(from, message, ledger_.node_infos());
}

void PlacementActor::on(Address from, const ListPlacements& message) {
  transport_.answer(from, message, {scheduler_.decisions().begin(), scheduler_.decisions().end()});
}

void PlacementActor::on(Address from, const ListWorkerLeases& message) {
  ListWorkerLeases::Response held;
  for (const auto& [id, lease] : ledger_.leases()) {
    if (lease.worker) held[process_id(lease.worker)] = lease.asked.demand.need.to_resources();
  }
  transport_.answer(from, message, held);
}

void PlacementActor::on(Address from, const ListDemand& message) {
  DemandReport report{.waiting = scheduler_.demand()};
  std::set<NodeId> held;
  for (const auto& [id, lease] : ledger_.leases()) held.insert(lease.node);
  std::map<NodeId, const Site*> sites;
  for (const Site& site : ledger_.sites(std::nullopt)) sites[site.node] = &site;
  for (NodeInfo& node : ledger_.node_infos()) {
    const Site& site = *sites.at(node.id);
    const bool is_draining = std::ranges::count(draining_, site.node) > 0;
    if (node.alive)
      report.nodes.push_back(
          {std::move(node), is_draining, site.leases > 0 || held.contains(site.node), site.last_chosen});
  }
  transport_.answer(from, message, report);
}

void PlacementActor::on(Address from, const ExpectNodes& message) {
  scheduler_.expect(message.nodes);
  transport_.answer(from, message, {});
}

void PlacementActor::on(Address from, PreferGpu message) { preferred_gpus_[from] = std::move(message.gpu); }

void PlacementActor::on(Address from, RequestLease message) {
  if (const auto gpu = preferred_gpus_.extract(from)) message.demand.labels[data_gpu_label] = gpu.mapped();
  scheduler_.request(from, std::move(message));
}

void PlacementActor::on(Address from, const WithdrawRequest& message) {
  scheduler_.withdraw(from, message.request);
}

void PlacementActor::on(Address /*from*/, const WorkerAssigned& message) {
  Lease* lease = ledger_.find(message.lease);
  if (lease == nullptr) return;
  lease->worker = message.worker;
  for (const LeaseHolder& holder : lease->holders) {
    transport_.send(holder.address, LeaseGranted{holder.request, message.lease, message.worker});
    if (holder.recalled) transport_.send(holder.address, LeaseWanted{message.lease});
  }
  if (!draining_.empty()) schedule();  // Its group may have been waiting for this to move.
}

void PlacementActor::on(Address from, const ReturnLease& message) {
  let_go(message.lease, from, message.disposition);
}

void PlacementActor::on(Address /*from*/, const LeaseEnded& message) {
  const Lease* lease = ledger_.find(message.lease);
  if (lease != nullptr && message.failure) {
    for (const LeaseHolder& holder : lease->holders) {
      transport_.send(holder.address, LeaseRefused{holder.request, *message.failure});
    }
  }
  ledger_.end(message.lease);
}

void PlacementActor::on(Address /*from*/, const LeaseBlocked& message) {
  if (Lease* lease = ledger_.find(message.lease)) {
    lease->takes_work = message.takes_work;
    lease->resumed = clock_.now();
  }
  ledger_.set_blocked(message.lease, message.blocked);
}

void PlacementActor::on(Address /*from*/, ReserveGroup message) {
  const ObjectId group = message.group;
  ledger_.add_group(std::move(message));
  scheduler_.request(ledger_.groups().at(group));
}

void PlacementActor::on(Address /*from*/, const ReleaseGroup& message) { release(message.group); }

void PlacementActor::persist(Snapshot& snapshot) {
  snapshot(watcher_, ledger_, scheduler_, draining_, preferred_gpus_);
}

}  // namespace troupe::detail
