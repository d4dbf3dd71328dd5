#include "head/lease_scheduler.hpp"

#include <algorithm>

#include "head/snapshot.hpp"

namespace troupe::detail {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t decisions_kept = 1000;

// A child's lease comes back before its parent wakes. This is long enough for the parent to report that it
// has.
constexpr Duration time_to_wake = 100ms;

// A recalled lease shows only the rest of its task, so other tasks like it may take several times as long.
constexpr int recall_timeout_factor = 4;

}  // namespace

void LeaseScheduler::on_lease_back(const Lease& lease) {
  const Time now = clock_.now();
  for (const LeaseId id : ledger_.blocked()) {
    Lease& parent = *ledger_.find(id);
    if (parent.worker != lease.first_holder) continue;
    parent.last_child = lease.asked.demand;
    parent.next_child_by = now + time_to_wake;
  }
  if (lease.wanted_since == never) return;
  const Duration took =
      now - (lease.asked.demand.cpus_only() ? lease.cpus_wanted_since() : lease.wanted_since);
  for (auto& [key, line] : queue_.lines())
    line.recall_timeout = std::max(line.recall_timeout, recall_timeout_factor * took);
}

void LeaseScheduler::schedule() {
  do {
    while (classify_changed_groups()) {
    }
    has_started_job_ = false;
    serve_lines();
  } while (!changed_groups_.empty() || has_started_job_);
  warnings_.send_due(queue_, ledger_, claims_);
}

void LeaseScheduler::serve_lines() {
  claims_.clear();
  blockers_.reset();
  queue_.reset_lines();
  std::vector<WaitingRequest*> candidates;
  for (const auto& [key, line] : queue_.lines()) {
    if (WaitingRequest* first = next_in(line, 0, {})) candidates.push_back(first);
  }
  const Sequence start = sequence_;
  while (!candidates.empty()) {
    WaitingRequest*& candidate = candidates[shares_.next(candidates, ledger_, start)];
    const WaitLine& line = *candidate->line;
    const std::size_t slot = candidate->slot;
    const Outcome outcome = serve(*candidate);
    // The other requests of a pool would fare no better.
    const PoolId skipped = outcome == Outcome::Waits ? candidate->asked.pool : PoolId{};
    if (outcome == Outcome::Served) queue_.remove(*candidate);
    candidate = outcome == Outcome::LineWaits ? nullptr : next_in(line, slot + 1, skipped);
    std::erase(candidates, nullptr);
  }
}

/// Finds the line's next request that is worth serving. The first may be one that will fit soon, which then
/// claims room and becomes the line's front. Later ones must fit now.
WaitingRequest* LeaseScheduler::next_in(const WaitLine& line, std::size_t slot, PoolId skipped) {
  if (line.empty()) return nullptr;
  const LineKey& key = line.key;
  const std::optional<ObjectId>& group = key.where.group;
  std::vector<Site> sites = line.has_front
                                ? room_now(ledger_, group, nullptr)
                                : room_soon(ledger_, group, nullptr, clock_.now(), line.recall_timeout).sites;
  if (line.has_front) set_aside(sites, group, key.from, claims_);
  const WaitLine::Fits has_room = [&](std::span<const Amounts> needs) { return fits(key, needs, sites); };
  WaitingRequest* found = line.first(slot, has_room);
  while (found != nullptr && found->for_tasks() && found->asked.pool == skipped)
    found = line.first(found->slot + 1, has_room);
  return found;
}

Placement LeaseScheduler::place_now(const WaitingRequest& request) const {
  const Demand& demand = request.asked.demand;
  const std::optional<NodeId> caller = node_of_caller(request.from);
  if (claims_.empty() && ledger_.blocked().empty()) return place(demand, caller, ledger_.sites(demand.group));
  std::vector<Site> sites = room_now(ledger_, demand.group, &request);
  set_aside(sites, demand.group, request.from, claims_);
  return place(demand, caller, sites);
}

LeaseScheduler::Outcome LeaseScheduler::serve(WaitingRequest& request) {
  if (request.reserves) return serve_group(request);
  if (JobQueue::is_queued(request)) return serve_job(request);
  Demand demand = request.asked.demand;
  const Placement placement = place_now(request);
  const auto* where = std::get_if<RunOn>(&placement);
  if ((where == nullptr || where->reason != PlacementReason::Locality) && waits_for_data(request)) {
    demand.node = demand.data_node;
  } else if (where != nullptr) {
    if (!request.for_tasks() && yields_to_children(request, {*where})) return Outcome::LineWaits;
    grant(request, *where);
    return Outcome::Served;
  }
  if (lend(request, demand)) return Outcome::Served;
  gather_room(request, demand);
  return Outcome::Waits;
}

LeaseScheduler::Outcome LeaseScheduler::serve_job(WaitingRequest& request) {
  if (!blockers_) blockers_ = jobs_.blockers(queue_, ledger_, clock_.now());
  JobQueue::Turn turn = JobQueue::turn_of(request, *blockers_, ledger_);
  for (const Claim& claim : claims_) {
    const WaitingRequest* other = queue_.find(claim.request);
    if (other == nullptr || !JobQueue::is_queued(*other) || JobQueue::is_ahead(*other, request))
      set_aside(turn.sites, std::nullopt, request.from, {&claim, 1});
  }
  const Placement placement = place(request.asked.demand, std::nullopt, turn.sites);
  if (const auto* where = std::get_if<RunOn>(&placement)) {
    if (yields_to_children(request, {*where})) return Outcome::LineWaits;
    grant(request, *where);
    has_started_job_ = true;
    return Outcome::Served;
  }
  if (turn.behind != nullptr) return Outcome::LineWaits;
  gather_room(request, request.asked.demand);
  return Outcome::Waits;
}

LeaseScheduler::Outcome LeaseScheduler::serve_group(WaitingRequest& request) {
  Group& group = *ledger_.find_group(request.reserves);
  std::vector<Site> sites = room_now(ledger_, std::nullopt, nullptr);
  set_aside(sites, std::nullopt, request.from, claims_);
  const auto plan = group.plan(std::move(sites));
  if (!plan) {
    gather_room(request, request.asked.demand);
    return Outcome::Waits;
  }
  if (yields_to_children(request, *plan)) return Outcome::LineWaits;
  ledger_.reserve(group, *plan);
  GroupReserved reserved{.group = request.reserves};
  for (const Site& bundle : group.bundles) reserved.nodes.push_back(bundle.node);
  transport_.send(request.from, reserved);
  count_grant(request.asked.job);
  if (queue_.concerning(request.reserves).size() > 1) on_group_changed(request.reserves);
  return Outcome::Served;
}

bool LeaseScheduler::waits_for_data(WaitingRequest& request) {
  const Demand& demand = request.asked.demand;
  if (!demand.data_node || demand.node || demand.spread) return false;
  bool has_lease_there = false;
  for (const auto& [id, lease] : ledger_.leases()) {
    if (!is_own(lease, request)) continue;
    // The pool has a lease on another node already, so it no longer waits for the data's node.
    if (lease.node != demand.data_node) return false;
    has_lease_there = true;
    // A worker that is still starting has had no chance to keep up.
    if (!lease.worker) request.leaves_data = clock_.now() + locality_wait;
  }
  if (clock_.reached(request.leaves_data)) return false;
  const std::vector<Site> sites =
      room_soon(ledger_, demand.group, &request, clock_.now(), request.line->recall_timeout).sites;
  for (std::size_t i = 0; i < sites.size(); ++i) {
    if (sites[i].node == demand.data_node && allows(demand, sites[i], i) &&
        (has_lease_there || sites[i].fit(demand.need)))
      return true;
  }
  return false;
}

/// An actor or a group keeps what it gets, so it must not take the last room that a blocked task's children
/// could use. It waits for that task to end, and meanwhile claims the room against everyone else.
bool LeaseScheduler::yields_to_children(WaitingRequest& request, const std::vector<RunOn>& plan) {
  if (ledger_.blocked().empty()) return false;
  const std::vector<LeaseId> parents = stranded_parents(ledger_, queue_, request, plan, clock_.now());
  if (parents.empty()) return false;
  move_to_front(request);
  bool overdue = false;
  for (const LeaseId id : parents) {
    Lease& parent = *ledger_.find(id);
    recall(id, parent);
    if (parent.next_child_by > clock_.now()) clock_.wake_at(parent.next_child_by);
    overdue = overdue || clock_.reached(after(parent.wanted_since, request.line->recall_timeout));
  }
  if (overdue) return true;
  request.claimed = plan;
  for (Claim& claim : claims_at(request, workers_below(ledger_, parents)))
    claims_.push_back(std::move(claim));
  return true;
}

void LeaseScheduler::gather_room(WaitingRequest& request, const Demand& demand) {
  const WaitLine& line = *request.line;
  if (line.has_front) return;
  Forecast soon = room_soon(ledger_, demand.group, &request, clock_.now(), line.recall_timeout);
  if (!plan_claim(request, demand, soon.sites)) return;
  move_to_front(request);
  recall_for(request, demand, soon.sites);
  clock_.wake_at(soon.expires);

  set_aside(soon.sites, demand.group, request.from, claims_);
  std::optional<std::vector<RunOn>> plan = plan_claim(request, demand, soon.sites);
  if (!plan) return;
  request.claimed = std::move(*plan);
  for (Claim& claim : claims_for(ledger_, request, std::move(soon))) claims_.push_back(std::move(claim));
}

void LeaseScheduler::move_to_front(WaitingRequest& request) {
  const JobId job = request.asked.job;
  const bool is_programs_first = std::ranges::none_of(
      queue_.lines(), [&](const auto& entry) { return entry.first.job == job && entry.second.has_front; });
  if (is_programs_first && !request.turn) request.turn = shares_.last_grant(job);
  if (!request.reached_front) request.reached_front = ++sequence_;
  request.line->has_front = true;
}

void LeaseScheduler::recall_for(const WaitingRequest& request, const Demand& demand,
                                const std::vector<Site>& soon) {
  std::vector<Site> now = ledger_.sites(demand.group);
  set_aside(now, demand.group, request.from, claims_);
  const auto would_help = [&](const Lease& lease) {
    const Amounts& held = lease.asked.demand.need;
    if (request.reserves) return held.overlaps(demand.need);
    const Site& site = soon[lease.site];
    return allows(demand, site, lease.site) && site.fit(demand.need, demand.labels) &&
           is_short_of(now[lease.site], demand, held);
  };
  for (auto& [id, lease] : ledger_.leases()) {
    const bool comes_back = lease.for_tasks() || lease.holders.empty();
    if (comes_back && lease.asked.demand.group == demand.group && !is_own(lease, request) &&
        would_help(lease))
      recall(id, lease);
  }
}

void LeaseScheduler::recall(LeaseId id, Lease& lease) {
  lease.wanted_since = std::min(lease.wanted_since, clock_.now());
  for (LeaseHolder& holder : lease.holders) {
    if (!std::exchange(holder.recalled, true) && lease.worker)
      transport_.send(holder.address, LeaseWanted{id});
  }
}

void LeaseScheduler::grant(const WaitingRequest& request, const RunOn& where) {
  const RequestLease& asked = request.asked;
  const LeaseId id = ledger_.grant({.asked = asked,
                                    .holders = {{request.from, asked.pool, asked.request}},
                                    .first_holder = request.from,
                                    .granted = count_grant(asked.job)},
                                   where);
  const Lease& lease = *ledger_.find(id);
  transport_.send(node_at(lease.node), AssignWorker{id, asked.job, lease.for_tasks() ? "" : asked.what,
                                                    asked.demand.own_worker, asked.detached, where.gpus});
  record(asked.what, lease.node, where.reason);
}

bool LeaseScheduler::lend(const WaitingRequest& request, const Demand& demand) {
  std::vector<Site> sites;
  for (const LeaseId id : ledger_.blocked()) {
    Lease& lease = *ledger_.find(id);
    if (!is_lendable(lease, request, demand)) continue;
    if (sites.empty()) {
      sites = room_now(ledger_, demand.group, nullptr);
      set_aside(sites, demand.group, request.from, claims_);
    }
    // Its CPUs may have been claimed, or given to other work, since it blocked.
    if (sites[lease.site].available.cpus < demand.need.cpus) continue;

    lease.holders.push_back({request.from, request.asked.pool, request.asked.request});
    lease.resumed = clock_.now();
    transport_.send(lease.worker, LeaseLent{});
    transport_.send(request.from, LeaseGranted{request.asked.request, id, lease.worker});
    record(request.asked.what, lease.node, PlacementReason::WaitingWorker);
    ledger_.set_blocked(id, false);
    return true;
  }
  return false;
}

Sequence LeaseScheduler::count_grant(JobId job) {
  blockers_.reset();
  if (shares_.on_grant(job, ++sequence_)) watcher_.watch(job.driver);
  return sequence_;
}

void LeaseScheduler::record(std::string what, NodeId node, PlacementReason reason) {
  decisions_.push_back({std::move(what), node, reason});
  if (decisions_.size() > decisions_kept) decisions_.pop_front();
}

void LeaseScheduler::persist(Snapshot& snapshot) {
  snapshot(queue_, shares_, jobs_, expected_, warnings_, claims_, changed_groups_, decisions_, sequence_);
}

}  // namespace troupe::detail
