#include "head/lease_scheduler.hpp"

#include <algorithm>

#include "head/explanations.hpp"
#include "head/snapshot.hpp"

namespace troupe::detail {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t decisions_kept = 1000;

// About as long as a block of 8 MiB takes to cross a gigabit network.
constexpr Duration data_patience = 100ms;

// A child's lease comes back before its parent wakes. This is long enough for the parent to report that it
// has.
constexpr Duration time_to_wake = 100ms;

// A recalled lease shows only the rest of its task, so other tasks like it may take several times as long.
constexpr int patience_factor = 4;

}  // namespace

WaitingRequest LeaseScheduler::describe_request(Address from, RequestLease asked) {
  watcher_.watch(from);
  const Time now = clock_.now();
  WaitingRequest request{.from = from,
                         .asked = std::move(asked),
                         .arrival = ++sequence_,
                         .since = now,
                         .leaves_data = now + data_patience};
  request.needs = {request.asked.demand.need};
  return request;
}

WaitingRequest& LeaseScheduler::enqueue(WaitingRequest request) {
  WaitingRequest& queued = queue_.add(std::move(request));
  jobs_.add(queued);
  warnings_.expect(queued, after(queued.since, queued.asked.warn_after));
  return queued;
}

WaitingRequest& LeaseScheduler::enqueue(const Group& group) {
  const ReserveGroup& asked = group.request;
  WaitingRequest request = describe_request(asked.group.owner, {.job = asked.job,
                                                                .what = describe(group),
                                                                .demand = {.need = total_of(group)},
                                                                .warn_after = asked.warn_after});
  request.reserves = asked.group;
  return enqueue(std::move(request));
}

void LeaseScheduler::request(Address from, RequestLease asked) {
  WaitingRequest request = describe_request(from, std::move(asked));
  // Most requests find room at once, and need no place in the queue.
  if (const Demand& demand = request.asked.demand;
      request.for_tasks() && !demand.group && !demand.data_node) {
    const Placement placement = place_now(request);
    if (const auto* where = std::get_if<RunOn>(&placement)) {
      grant(request, *where);
      return;
    }
  }
  admit(enqueue(std::move(request)));
}

void LeaseScheduler::request(const Group& group) { admit(enqueue(group)); }

void LeaseScheduler::admit(WaitingRequest& request) {
  blockers_.reset();
  if (classify(request) && serve(request) == Outcome::Served) queue_.remove(request);
  if (!changed_groups_.empty()) schedule();
  warnings_.send_due(queue_, ledger_, claims_);
}

void LeaseScheduler::request_again(const Lease& lease) {
  enqueue(describe_request(lease.holders.front().address, lease.asked));
}

void LeaseScheduler::request_again(const Group& group) {
  for (const Sequence arrival : queue_.concerning(group.request.group)) {
    if (queue_.find(arrival)->reserves) return;
  }
  WaitingRequest& request = enqueue(group);
  // Work is already running in its other bundles, so it goes before all else.
  request.reached_front = 0;
  request.turn = 0;
}

void LeaseScheduler::withdraw(Address from, RequestId request) {
  if (WaitingRequest* found = queue_.find(from, request)) queue_.remove(*found);
}

void LeaseScheduler::on_death(Address process) {
  for (const Sequence arrival : queue_.leases_for(process)) queue_.remove(*queue_.find(arrival));
  shares_.forget({process});
}

void LeaseScheduler::on_nodes_changed() { classify_all(queue_.all()); }

void LeaseScheduler::expect(const std::vector<ExpectedNodes>& nodes) {
  expected_.clear();
  for (const ExpectedNodes& kind : nodes) {
    const Amounts capacity = Amounts::from(kind.capacity);
    const auto gpus = static_cast<std::size_t>(capacity.gpus / Amounts::unit);
    expected_.insert(expected_.end(), kind.most,
                     {.labels = kind.labels,
                      .capacity = capacity,
                      .available = capacity,
                      .gpu_room = std::vector(gpus, Amounts::unit),
                      .gpu_uuids = std::vector<std::string>(gpus)});
  }
  on_nodes_changed();
}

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
  for (auto& [key, line] : queue_.lines()) line.patience = std::max(line.patience, patience_factor * took);
}

void LeaseScheduler::classify_all(const std::vector<Sequence>& arrivals) {
  for (const Sequence arrival : arrivals) classify(*queue_.find(arrival));
}

bool LeaseScheduler::classify_changed_groups() {
  const std::vector<ObjectId> groups = std::exchange(changed_groups_, {});
  for (const ObjectId group : groups) classify_all(queue_.concerning(group));
  return !groups.empty();
}

bool LeaseScheduler::classify(WaitingRequest& request) {
  if (request.reserves) return classify_group(request);
  const Demand& demand = request.asked.demand;
  const auto refuse = [&](std::string why) {
    transport_.send(request.from,
                    LeaseRefused{request.asked.request, {ErrorCode::Unschedulable, std::move(why)}});
    queue_.remove(request);
    return false;
  };
  if (demand.group) {
    const Group* group = ledger_.find_group(*demand.group);
    if (group == nullptr) return refuse("its placement group is gone");
    if (!group->complete()) {
      WaitQueue::leave_line(request);
      return false;
    }
  }
  const bool feasible = is_feasible(demand, ledger_.sites(demand.group));
  const bool may_wait =
      !feasible && !demand.group && (demand.wait_for_nodes || is_feasible(demand, expected_));
  if (!feasible && !may_wait) {
    const bool scales = !expected_.empty() && !demand.group && !demand.node;
    return refuse(why_infeasible(ledger_, demand) +
                  (scales ? "; no type of node that can be started would do" : ""));
  }
  set_infeasible(request, !feasible);
  if (feasible) queue_.join_line(request, nullptr);
  return feasible;
}

bool LeaseScheduler::classify_group(WaitingRequest& request) {
  const ObjectId id = request.reserves;
  const Group* group = ledger_.find_group(id);
  if (group == nullptr) {
    queue_.remove(request);
    return false;
  }
  const bool feasible = group->plan(ledger_.emptied_nodes(*group)).has_value();
  const auto fits_with_expected = [&] {
    // A node that has been started is among both, so the expected ones stand in for it.
    std::vector<Site> nodes = ledger_.emptied_nodes(*group);
    std::erase_if(nodes, [](const Site& node) { return node.labels.contains(node_type_label); });
    nodes.insert(nodes.end(), expected_.begin(), expected_.end());
    return !expected_.empty() && group->plan(std::move(nodes)).has_value();
  };
  if (!feasible && !group->request.wait_for_nodes && !fits_with_expected()) {
    const Failure failure{ErrorCode::Unschedulable, why_not_reserved(ledger_, *group)};
    transport_.send(id.owner, GroupReserved{.group = id, .failure = failure});
    queue_.remove(request);
    for (auto& [lease_id, lease] : ledger_.leases()) {
      if (lease.for_tasks() && lease.asked.demand.group == id) recall(lease_id, lease);
    }
    ledger_.release_group(id);
    on_group_changed(id);
    return false;
  }
  set_infeasible(request, !feasible);
  if (feasible) queue_.join_line(request, group);
  return feasible;
}

void LeaseScheduler::set_infeasible(WaitingRequest& request, bool infeasible) {
  if (std::exchange(request.infeasible, infeasible) == infeasible) return;
  request.warned = false;
  warnings_.expect(request, infeasible ? clock_.now() : after(request.since, request.asked.warn_after));
  WaitQueue::leave_line(request);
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

/// Until a line has a front, any request that will fit soon is of interest. After it, only one that fits now.
WaitingRequest* LeaseScheduler::next_in(const WaitLine& line, std::size_t slot, PoolId skipped) {
  if (line.empty()) return nullptr;
  const LineKey& key = line.key;
  const std::optional<ObjectId>& group = key.where.group;
  std::vector<Site> sites = line.has_front
                                ? room_now(ledger_, group, nullptr)
                                : room_soon(ledger_, group, nullptr, clock_.now(), line.patience).sites;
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
    // A backlog that has spilled once grows at full speed.
    if (lease.node != demand.data_node) return false;
    has_lease_there = true;
    // A worker that is still starting has had no chance to keep up.
    if (!lease.worker) request.leaves_data = clock_.now() + data_patience;
  }
  if (clock_.reached(request.leaves_data)) return false;
  const std::vector<Site> sites =
      room_soon(ledger_, demand.group, &request, clock_.now(), request.line->patience).sites;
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
    overdue = overdue || clock_.reached(after(parent.wanted_since, request.line->patience));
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
  Outlook soon = room_soon(ledger_, demand.group, &request, clock_.now(), line.patience);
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

std::vector<PendingInfo> LeaseScheduler::pending() {
  std::vector<PendingInfo> pending;
  WaitExplainer explainer{ledger_, claims_};
  const JobQueue::Blockers blockers = jobs_.blockers(queue_, ledger_, clock_.now());
  for (const auto& [arrival, request] : queue_.requests()) {
    if (pending.size() == longest_listing) break;
    const WaitingRequest* ahead =
        JobQueue::is_queued(request) ? JobQueue::turn_of(request, blockers, ledger_).behind : nullptr;
    pending.push_back(
        {request.asked.what, request.asked.demand.need.to_resources(), clock_.now() - request.since,
         ahead != nullptr ? "The free room is kept for " + ahead->asked.what + ", which is ahead of it."
                          : explainer.why_waiting(request)});
  }
  return pending;
}

std::vector<WaitingDemand> LeaseScheduler::demand() {
  std::vector<WaitingDemand> waiting;
  for (const auto& [arrival, request] : queue_.requests()) {
    const Demand& demand = request.asked.demand;
    if (waiting.size() == longest_listing) break;
    if (demand.node || demand.group) continue;
    WaitingDemand& entry = waiting.emplace_back(WaitingDemand{request.asked.what});
    const Group* group = request.reserves ? ledger_.find_group(request.reserves) : nullptr;
    if (group != nullptr) {
      entry.strategy = group->request.strategy;
      entry.kept_nodes = group->kept_nodes();
    }
    for (const Amounts& need : group != nullptr ? group->missing_bundles() : std::vector{demand.need})
      entry.bundles.push_back(need.to_resources());
    entry.labels = demand.labels;
    std::erase_if(entry.labels, [](const auto& label) { return is_hint(label.first); });
    entry.waited = clock_.now() - request.since;
  }
  return waiting;
}

void LeaseScheduler::persist(Snapshot& snapshot) {
  snapshot(queue_, shares_, jobs_, expected_, warnings_, claims_, changed_groups_, decisions_, sequence_);
}

}  // namespace troupe::detail
