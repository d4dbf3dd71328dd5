#include "head/placement.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "head/explanations.hpp"

namespace troupe::detail {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t decisions_kept = 1000;

// A large request holds back smaller ones for part of each period: long enough for recalled leases to
// come back, but not for as long as a long task runs.
constexpr Duration gathering_period = 2s;
constexpr Duration gathering_time = 500ms;

// About as long as a block of 8 MiB takes to cross a gigabit network.
constexpr Duration data_patience = 100ms;

bool is_own(const Lease& lease, Address from, PoolId pool) {
  const LeaseHolder* holder = lease.holder(from);
  return holder != nullptr && holder->pool == pool;
}

bool is_lendable(const Lease& lease, Address from, const RequestLease& asked) {
  return lease.takes_work && !lease.holders.empty() && lease.asked.job == asked.job &&
         lease.holder(from) == nullptr && can_stand_in(lease.asked.demand, lease.node, asked.demand);
}

/// The part of `need` that `site` has too little of.
Amounts shortfall(const Site& site, const Amounts& need) {
  Amounts missing{.gpus = site.fit({.gpus = need.gpus}) ? 0 : need.gpus};
  if (need.cpus > site.available.cpus) missing.cpus = need.cpus;
  if (need.memory > site.available.memory) missing.memory = need.memory;
  for (const auto& entry : need.custom) {
    if (!site.available.covers({.custom = {entry}})) missing.custom.insert(entry);
  }
  return missing;
}

double seconds_of(Duration time) { return std::chrono::duration<double>{time}.count(); }

}  // namespace

void PlacementActor::on_frame(const Frame& frame) {
  dispatch(PlacementInbox{}, frame, *this);
  // These free nothing, so no request needs a second look.
  if (is_any_of<RequestLease, WorkerAssigned, ListNodes, ListPlacements, ListAllocations>(frame)) return;
  for (const ProcessGone& gone : watcher_.deaths_in(frame)) on_death(gone.process);
  schedule();
}

void PlacementActor::schedule() {
  claims_.clear();
  group_requests_.remove_if([&](GroupRequest& request) { return serve(request); });
  if (!draining_.empty()) evacuate_groups();
  requests_.remove_if([&](Request& request) { return serve(request); });
}

void PlacementActor::evacuate_groups() {
  for (const auto& entry : ledger_.groups()) {
    Group* group = ledger_.find_group(entry.first);
    if (group != nullptr && ledger_.evacuate(*group)) recall_from_draining();
  }
}

void PlacementActor::recall_from_draining() {
  for (auto& [id, lease] : ledger_.leases()) {
    if (lease.for_tasks() && std::ranges::count(draining_, lease.node) > 0) recall(id, lease);
  }
}

bool PlacementActor::serve(GroupRequest& request) {
  Group* group = ledger_.find_group(request.group);
  if (group == nullptr) return true;
  const ReserveGroup& asked = group->request;
  if (const auto plan = group->plan(sites_for(nullptr).value_or(ledger_.sites({})))) {
    ledger_.reserve(*group, *plan);
    GroupReserved reserved{.group = request.group};
    for (const Site& bundle : group->bundles) reserved.nodes.push_back(bundle.node);
    transport_.send(request.group.owner, reserved);
    return true;
  }
  if (const std::vector<Site> empty = ledger_.emptied_nodes(*group); !group->plan(empty)) {
    const std::string why = describe(*group) + " cannot be reserved: " + why_group_never_fits(*group, empty);
    if (!asked.wait_for_nodes) {
      transport_.send(request.group.owner, GroupReserved{.group = request.group,
                                                         .failure = Failure{ErrorCode::Unschedulable, why}});
      release(request.group);
      return true;
    }
    if (!std::exchange(request.waiting.said_infeasible, true)) {
      transport_.send(asked.job.driver, Log::warning(why + ". It waits for nodes to join."));
    }
    return false;
  }
  recall_for(*group, request.waiting);
  if (notice_is_due(request.waiting, asked.warn_after)) {
    request.waiting.next_notice = never;
    const Amounts total = total_of(*group);
    transport_.send(asked.job.driver,
                    Log::warning(fmt::format("{} has waited {:.3g} s for {}. {}", describe(*group),
                                             seconds_of(asked.warn_after), to_string(total),
                                             holders_of(ledger_, {.need = total}))));
  }
  return false;
}

bool PlacementActor::serve(Request& request) {
  const RequestLease& asked = request.asked;
  const Demand& demand = asked.demand;
  const Group* group = demand.group ? ledger_.find_group(*demand.group) : nullptr;
  Placement placement = WaitForRoom{};
  if (demand.group && group == nullptr) {
    transport_.send(request.from,
                    LeaseRefused{asked.request, {ErrorCode::Unschedulable, "its placement group is gone"}});
    return true;
  }
  if (group == nullptr || group->complete()) {
    const std::optional<std::vector<Site>> adjusted = sites_for(&request);
    const auto caller = request.from.is_process() ? std::optional{request.from.node} : std::nullopt;
    placement = place(demand, caller, adjusted ? *adjusted : ledger_.sites(demand.group));
  }

  const auto* where = std::get_if<RunOn>(&placement);
  if ((where == nullptr || where->reason != PlacementReason::Locality) && waits_for_data(request))
    return serve_at_data(request);
  if (where != nullptr) {
    grant(request, *where);
    return true;
  }
  if (const auto* infeasible = std::get_if<Infeasible>(&placement)) {
    if (!demand.wait_for_nodes || demand.group) {
      transport_.send(request.from, LeaseRefused{asked.request, {ErrorCode::Unschedulable, infeasible->why}});
      return true;
    }
    if (!std::exchange(request.waiting.said_infeasible, true) ||
        notice_is_due(request.waiting, asked.warn_after)) {
      transport_.send(
          request.from,
          StillWaiting{asked.request, asked.what + " waits for a node to join: " + infeasible->why});
    }
    return false;
  }
  if (lend(request)) return true;
  recall_for(request);
  if (notice_is_due(request.waiting, asked.warn_after)) {
    transport_.send(
        request.from,
        StillWaiting{asked.request, fmt::format("{} has waited {:.3g} s for {}. {}", asked.what,
                                                seconds_of(clock_.now() - request.waiting.since),
                                                to_string(demand.need), holders_of(ledger_, demand))});
  }
  return false;
}

bool PlacementActor::waits_for_data(Request& request) {
  const Demand& demand = request.asked.demand;
  if (!demand.data_node || demand.node || demand.spread) return false;
  bool has_lease_there = false;
  for (const auto& [id, lease] : ledger_.leases()) {
    if (!is_own(lease, request.from, request.asked.pool)) continue;
    // A backlog that has spilled once grows at full speed.
    if (lease.node != demand.data_node) return false;
    has_lease_there = true;
    // A worker that is still starting has had no chance to keep up.
    if (!lease.worker) request.waiting.leaves_data = clock_.now() + data_patience;
  }
  if (clock_.reached(request.waiting.leaves_data)) return false;
  const std::vector<Site> sites = sites_after_recall(&request);
  for (std::size_t i = 0; i < sites.size(); ++i) {
    if (sites[i].node == demand.data_node && allows(demand, sites[i], i) &&
        (has_lease_there || sites[i].fit(demand.need)))
      return true;
  }
  return false;
}

bool PlacementActor::serve_at_data(const Request& request) {
  Request only_there = request;
  only_there.asked.demand.node = request.asked.demand.data_node;
  if (lend(only_there)) return true;
  recall_for(only_there);
  return false;
}

/// The sites as `request` (or, for null, a group) may use them, if that differs from the ledger.
std::optional<std::vector<Site>> PlacementActor::sites_for(const Request* request) const {
  const std::optional<ObjectId> group = request != nullptr ? request->asked.demand.group : std::nullopt;
  std::optional<std::vector<Site>> sites;
  const auto adjusted = [&](std::size_t index) -> Amounts& {
    if (!sites) sites = ledger_.sites(group);
    return (*sites)[index].available;
  };
  // A blocked worker's CPUs are free for work that the worker itself could not take.
  for (const LeaseId id : ledger_.blocked()) {
    const Lease& lease = ledger_.leases().at(id);
    const bool could_take = request != nullptr && lease.takes_work &&
                            (is_own(lease, request->from, request->asked.pool) ||
                             is_lendable(lease, request->from, request->asked));
    if (lease.asked.demand.group == group && !could_take)
      adjusted(lease.site).cpus += lease.asked.demand.need.cpus;
  }
  if (request != nullptr && request->asked.pool != PoolId{} && !group) {
    for (const Claim& claim : claims_) {
      if (claim.need != request->asked.demand.need) adjusted(claim.node) -= claim.need;
    }
  }
  return sites;
}

void PlacementActor::grant(const Request& request, const RunOn& where) {
  const RequestLease& asked = request.asked;
  const LeaseId id =
      ledger_.grant({.asked = asked, .holders = {{request.from, asked.pool, asked.request}}}, where);
  const Lease& lease = *ledger_.find(id);
  transport_.send(node_at(lease.node), AssignWorker{id, asked.job, lease.for_tasks() ? "" : asked.what,
                                                    asked.demand.own_worker, asked.detached, where.gpus});
  record(asked.what, lease.node, where.reason);
}

bool PlacementActor::lend(const Request& request) {
  for (const LeaseId id : ledger_.blocked()) {
    Lease& lease = *ledger_.find(id);
    if (!is_lendable(lease, request.from, request.asked)) continue;
    // Its CPU may have been given to other work since it blocked.
    std::int64_t spare = ledger_.sites(lease.asked.demand.group)[lease.site].available.cpus;
    for (const LeaseId other_id : ledger_.blocked()) {
      const Lease& other = *ledger_.find(other_id);
      if (other_id != id && other.site == lease.site &&
          other.asked.demand.group == lease.asked.demand.group) {
        spare += other.asked.demand.need.cpus;
      }
    }
    if (spare < 0) continue;

    lease.holders.push_back({request.from, request.asked.pool, request.asked.request});
    transport_.send(lease.worker, LeaseLent{});
    transport_.send(request.from, LeaseGranted{request.asked.request, id, lease.worker});
    record(request.asked.what, lease.node, PlacementReason::WaitingWorker);
    ledger_.set_blocked(id, false);
    return true;
  }
  return false;
}

/// The sites as they would be if every task lease came back, but for the request's own.
std::vector<Site> PlacementActor::sites_after_recall(const Request* request) {
  const std::optional<ObjectId> group = request != nullptr ? request->asked.demand.group : std::nullopt;
  std::vector<Site> sites = ledger_.sites(group);
  for (const auto& [id, lease] : ledger_.leases()) {
    const bool own = request != nullptr && is_own(lease, request->from, request->asked.pool);
    if (lease.for_tasks() && lease.asked.demand.group == group && !own)
      sites[lease.site].give_back(lease.asked.demand.need, lease.gpus);
  }
  return sites;
}

void PlacementActor::recall_for(const Request& request) {
  const Demand& demand = request.asked.demand;
  const std::vector<Site>& now = ledger_.sites(demand.group);
  const std::vector<Site> after = sites_after_recall(&request);
  const auto would_help = [&](std::size_t site) {
    return allows(demand, after[site], site) && after[site].fit(demand.need, demand.labels);
  };
  std::optional<std::size_t> first;
  for (auto& [id, lease] : ledger_.leases()) {
    if (!lease.for_tasks() || lease.asked.demand.group != demand.group ||
        is_own(lease, request.from, request.asked.pool) || !would_help(lease.site) ||
        !lease.asked.demand.need.overlaps(shortfall(now[lease.site], demand.need))) {
      continue;
    }
    recall(id, lease);
    first = first.value_or(lease.site);
  }
  if (first && !demand.group && is_gathering(request.waiting)) {
    claims_.push_back({*first, shortfall(now[*first], demand.need)});
  }
}

void PlacementActor::recall_for(const Group& group, const Waiting& waiting) {
  const auto plan = group.plan(sites_after_recall(nullptr));
  if (!plan) return;
  const Amounts total = total_of(group);
  for (auto& [id, lease] : ledger_.leases()) {
    if (lease.for_tasks() && !lease.asked.demand.group && lease.asked.demand.need.overlaps(total))
      recall(id, lease);
  }
  if (!is_gathering(waiting)) return;
  for (const RunOn& home : *plan) claims_.push_back({home.site, total});
}

void PlacementActor::recall(LeaseId id, Lease& lease) {
  for (LeaseHolder& holder : lease.holders) {
    if (!std::exchange(holder.recalled, true) && lease.worker)
      transport_.send(holder.address, LeaseWanted{id});
  }
}

bool PlacementActor::is_gathering(const Waiting& waiting) {
  const Time now = clock_.now();
  const Duration phase = (now - waiting.since) % gathering_period;
  clock_.wake_at(now - phase + (phase < gathering_time ? gathering_time : gathering_period));
  return phase < gathering_time;
}

bool PlacementActor::notice_is_due(Waiting& waiting, Duration warn_after) {
  if (!clock_.reached(waiting.next_notice)) return false;
  clock_.wake_at(waiting.next_notice = after(clock_.now(), warn_after));
  return true;
}

void PlacementActor::record(std::string what, NodeId node, PlacementReason reason) {
  decisions_.push_back({std::move(what), node, reason});
  if (decisions_.size() > decisions_kept) decisions_.pop_front();
}

void PlacementActor::let_go(LeaseId id, Address holder, WorkerFate fate) {
  Lease* lease = ledger_.find(id);
  if (lease == nullptr ||
      std::erase_if(lease->holders, [&](const auto& held) { return held.address == holder; }) == 0 ||
      !lease->holders.empty()) {
    return;
  }
  transport_.send(node_at(lease->node), EndLease{id, fate});
  ledger_.set_blocked(id, false);
  // A GPU is free only once the process that used it has gone, which LeaseEnded reports.
  if (lease->gpus.empty()) ledger_.end(id);
}

void PlacementActor::release(ObjectId group) {
  for (auto& [id, lease] : ledger_.leases()) {
    if (lease.for_tasks() && lease.asked.demand.group == group) recall(id, lease);
  }
  ledger_.release_group(group);
}

void PlacementActor::on_death(Address process) {
  requests_.remove_if([&](const Request& request) { return request.from == process; });
  for (auto next = ledger_.leases().begin(); next != ledger_.leases().end();) {
    let_go((next++)->first, process, WorkerFate::Retire);  // It may still be running an orphan.
  }
  for (auto next = ledger_.groups().begin(); next != ledger_.groups().end();) {
    if (const ObjectId group = (next++)->first; group.owner == process) release(group);
  }
}

void PlacementActor::on(Address /*from*/, const JoinNode& message) {
  ledger_.add_node(message.info);
  if (message.visitor) ledger_.close_node(message.info.id);
  transport_.send(node_at(message.info.id), NodeJoined{});
}

void PlacementActor::on(Address /*from*/, const NodeGone& message) {
  // A request whose worker had not yet started goes back to the queue.
  for (const auto& [id, lease] : ledger_.leases()) {
    if (lease.node == message.node && !lease.worker && !lease.holders.empty())
      enqueue(lease.holders.front().address, lease.asked);
  }
  ledger_.remove_node(message.node);
  std::erase(draining_, message.node);
  for (const auto& [id, group] : ledger_.groups()) {
    if (!group.complete() &&
        std::ranges::find(group_requests_, id, &GroupRequest::group) == group_requests_.end()) {
      group_requests_.push_front({id, {clock_.now(), after(clock_.now(), group.request.warn_after)}});
    }
  }
}

void PlacementActor::on(Address /*from*/, const DrainNode& message) {
  ledger_.close_node(message.node);
  draining_.push_back(message.node);
  recall_from_draining();
  transport_.send(node_at(message.node), message);
}

void PlacementActor::on(Address from, const ListAllocations& message) {
  Allocations listed{.draining = draining_};
  for (const auto& [id, lease] : ledger_.leases()) {
    if (listed.leases.size() == longest_listing) break;
    listed.leases.push_back({lease.asked.what, !lease.for_tasks(), lease.node,
                             lease.asked.demand.need.to_resources(), ledger_.gpus_of(lease)});
  }
  for (const GroupRequest& request : group_requests_) {
    const Group* group = ledger_.find_group(request.group);
    if (group == nullptr) continue;
    listed.pending.push_back({describe(*group), total_of(*group).to_resources(),
                              clock_.now() - request.waiting.since, why_waiting(ledger_, *group)});
  }
  for (const Request& request : requests_) {
    if (listed.pending.size() >= longest_listing) break;
    const Demand& demand = request.asked.demand;
    listed.pending.push_back({request.asked.what, demand.need.to_resources(),
                              clock_.now() - request.waiting.since, why_waiting(ledger_, demand)});
  }
  transport_.answer(from, message, listed);
}

void PlacementActor::on(Address from, const ListNodes& message) {
  transport_.answer(from, message, ledger_.node_infos());
}

void PlacementActor::on(Address from, const ListPlacements& message) {
  transport_.answer(from, message, {decisions_.begin(), decisions_.end()});
}

/// A new request frees nothing, so the older ones need no second look.
void PlacementActor::on(Address from, RequestLease message) {
  enqueue(from, std::move(message));
  if (serve(requests_.back())) requests_.pop_back();
}

void PlacementActor::enqueue(Address from, RequestLease message) {
  watcher_.watch(from);
  const Time now = clock_.now();
  const Waiting waiting{
      .since = now, .next_notice = after(now, message.warn_after), .leaves_data = now + data_patience};
  requests_.push_back({from, std::move(message), waiting});
}

void PlacementActor::on(Address from, const WithdrawRequest& message) {
  requests_.remove_if([&](const Request& request) {
    return request.from == from && request.asked.request == message.request;
  });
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
  let_go(message.lease, from, message.fate);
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
  if (Lease* lease = ledger_.find(message.lease)) lease->takes_work = message.takes_work;
  ledger_.set_blocked(message.lease, message.blocked);
}

void PlacementActor::on(Address from, ReserveGroup message) {
  watcher_.watch(from);
  group_requests_.push_back({message.group, {clock_.now(), after(clock_.now(), message.warn_after)}});
  ledger_.add_group(std::move(message));
}

void PlacementActor::on(Address /*from*/, const ReleaseGroup& message) { release(message.group); }

}  // namespace troupe::detail
