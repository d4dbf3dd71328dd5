// The part of the LeaseScheduler that lists the waiting requests, for `troupe status` and the autoscaler.

#include "head/explanations.hpp"
#include "head/lease_scheduler.hpp"

namespace troupe::detail {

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

}  // namespace troupe::detail
