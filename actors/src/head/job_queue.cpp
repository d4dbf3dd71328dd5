#include "head/job_queue.hpp"

#include <algorithm>
#include <cstdlib>

#include "head/room.hpp"
#include "head/snapshot.hpp"
#include "origin.hpp"

namespace troupe::detail {
namespace {

std::int64_t number_in_label(const WaitingRequest& request, const char* label) {
  const Labels& labels = request.asked.demand.labels;
  const auto found = labels.find(label);
  return found != labels.end() ? std::atoi(found->second.c_str()) : 0;
}

/// The nodes once all jobs and programs have ended. Detached actors stay.
std::vector<Site> room_at_best(const Ledger& ledger) {
  std::vector<Site> sites = ledger.emptied_nodes({});
  for (const auto& [id, lease] : ledger.leases()) {
    if (lease.asked.detached && !is_job(lease.asked.what) && !lease.asked.demand.group)
      sites[lease.site].take(lease.asked.demand.need, lease.gpus);
  }
  return sites;
}

bool fits_at(const Demand& demand, const std::vector<Site>& sites, std::size_t i) {
  return allows(demand, sites[i], i) && sites[i].fit(demand.need, demand.labels);
}

/// A job that is ahead, and the nodes that later jobs must leave to it.
struct Blocker {
  const WaitingRequest* job = nullptr;
  std::vector<std::size_t> sites;
};

JobQueue::Turn turn_after(const std::vector<Blocker>& blockers, const Demand& demand,
                          std::vector<Site> sites) {
  JobQueue::Turn turn{.sites = std::move(sites)};
  for (const Blocker& blocker : blockers) {
    if (!blocker.job->asked.demand.need.overlaps(demand.need)) continue;
    for (const std::size_t i : blocker.sites) {
      if (turn.behind == nullptr && fits_at(demand, turn.sites, i)) turn.behind = blocker.job;
      turn.sites[i].open = false;
    }
  }
  return turn;
}

std::vector<std::size_t> sites_for(const Demand& demand, const std::vector<Site>& sites) {
  std::vector<std::size_t> found;
  for (std::size_t i = 0; i < sites.size(); ++i) {
    if (fits_at(demand, sites, i)) found.push_back(i);
  }
  return found;
}

}  // namespace

bool JobQueue::is_queued(const WaitingRequest& request) {
  return !request.for_tasks() && is_job(request.asked.what) &&
         request.asked.demand.labels.contains(backfill_label);
}

void JobQueue::add(const WaitingRequest& request) {
  if (is_queued(request)) order_.emplace(-number_in_label(request, priority_label), request.arrival);
}

JobQueue::Turn JobQueue::turn_of(const WaitingRequest& request, WaitQueue& queue, const Ledger& ledger,
                                 Time now) {
  std::erase_if(order_, [&](const auto& entry) { return queue.find(entry.second) == nullptr; });
  const std::vector<Site> present = room_now(ledger, std::nullopt, nullptr);
  const std::vector<Site> at_best = room_at_best(ledger);
  std::vector<Blocker> blockers;
  std::set<Demand> seen;  // Of jobs that ask for the same, the first speaks for all.
  for (const auto& [priority, arrival] : order_) {
    if (arrival == request.arrival) break;
    const WaitingRequest& ahead = *queue.find(arrival);
    const Demand& demand = ahead.asked.demand;
    if (!seen.insert(demand).second) continue;
    Blocker blocker{&ahead, sites_for(demand, turn_after(blockers, demand, present).sites)};
    const std::chrono::milliseconds backfill{number_in_label(ahead, backfill_label)};
    if (blocker.sites.empty() && now - ahead.since >= backfill) blocker.sites = sites_for(demand, at_best);
    if (!blocker.sites.empty()) blockers.push_back(std::move(blocker));
  }
  return turn_after(blockers, request.asked.demand, present);
}

void JobQueue::persist(Snapshot& snapshot) { snapshot(order_); }

}  // namespace troupe::detail
