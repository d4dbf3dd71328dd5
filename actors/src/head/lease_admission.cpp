// The part of the LeaseScheduler that takes requests in. It refuses those that can never be met, and queues
// the rest.

#include <algorithm>

#include "head/explanations.hpp"
#include "head/lease_scheduler.hpp"

namespace troupe::detail {

WaitingRequest LeaseScheduler::make_request(Address from, RequestLease asked) {
  watcher_.watch(from);
  const Time now = clock_.now();
  WaitingRequest request{.from = from,
                         .asked = std::move(asked),
                         .arrival = ++sequence_,
                         .since = now,
                         .leaves_data = now + locality_wait};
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
  WaitingRequest request = make_request(asked.group.owner, {.job = asked.job,
                                                            .what = describe(group),
                                                            .demand = {.need = total_of(group)},
                                                            .warn_after = asked.warn_after});
  request.reserves = asked.group;
  return enqueue(std::move(request));
}

void LeaseScheduler::request(Address from, RequestLease asked) {
  WaitingRequest request = make_request(from, std::move(asked));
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
  enqueue(make_request(lease.holders.front().address, lease.asked));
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

}  // namespace troupe::detail
