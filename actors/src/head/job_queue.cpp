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

std::pair<std::int64_t, Sequence> rank_of(const WaitingRequest& request) {
  return {-number_in_label(request, priority_label), request.arrival};
}

/// The nodes once all jobs and programs have ended. Detached actors stay, and so may the other actors and the
/// groups of their programs.
std::vector<Site> room_at_best(const Ledger& ledger) {
  const auto is_actor = [](const Lease& lease) { return !lease.for_tasks() && !is_job(lease.asked.what); };
  std::set<JobId> lasting;
  for (const auto& [id, lease] : ledger.leases()) {
    if (is_actor(lease) && lease.asked.detached) lasting.insert(lease.asked.job);
  }
  std::vector<Site> sites = ledger.emptied_nodes({});
  for (const auto& [id, lease] : ledger.leases()) {
    if (is_actor(lease) && lasting.contains(lease.asked.job) && !lease.asked.demand.group)
      sites[lease.site].take(lease.asked.demand.need, lease.gpus);
  }
  for (const auto& [id, group] : ledger.groups()) {
    for (std::size_t i = 0; lasting.contains(group.request.job) && i < group.homes.size(); ++i) {
      if (const auto& home = group.homes[i]) sites[home->site].take(group.bundles[i].capacity, home->gpus);
    }
  }
  return sites;
}

bool fits_at(const Demand& demand, const std::vector<Site>& sites, std::size_t i) {
  return allows(demand, sites[i], i) && sites[i].fit(demand.need, demand.labels);
}

/// The first of a node's blockers that keeps `job` off it, or null.
const WaitingRequest* blocker_of(const WaitingRequest& job,
                                 const std::vector<const WaitingRequest*>& blockers) {
  const auto found = std::ranges::find_if(blockers, [&](const WaitingRequest* blocker) {
    return blocker->asked.demand.need.overlaps(job.asked.demand.need);
  });
  return found != blockers.end() && JobQueue::is_ahead(**found, job) ? *found : nullptr;
}

}  // namespace

bool JobQueue::is_queued(const WaitingRequest& request) {
  return !request.for_tasks() && is_job(request.asked.what) &&
         request.asked.demand.labels.contains(backfill_label);
}

bool JobQueue::is_ahead(const WaitingRequest& one, const WaitingRequest& other) {
  return rank_of(one) < rank_of(other);
}

void JobQueue::add(const WaitingRequest& request) {
  if (is_queued(request)) order_.insert(rank_of(request));
}

JobQueue::Blockers JobQueue::blockers(WaitQueue& queue, const Ledger& ledger, Time now) {
  std::erase_if(order_, [&](const auto& entry) { return queue.find(entry.second) == nullptr; });
  const std::vector<Site> present = room_now(ledger, std::nullopt, nullptr);
  const std::vector<Site> at_best = room_at_best(ledger);
  Blockers blockers(present.size());
  std::set<const WaitLine*> seen;  // The jobs in a line are alike, so only its first counts.
  for (const auto& [priority, arrival] : order_) {
    const WaitingRequest& job = *queue.find(arrival);
    if (job.line == nullptr || !seen.insert(job.line).second) continue;
    bool could_start = false;
    for (std::size_t i = 0; i < present.size(); ++i) {
      if (!fits_at(job.asked.demand, present, i) || blocker_of(job, blockers[i]) != nullptr) continue;
      blockers[i].push_back(&job);
      could_start = true;
    }
    if (could_start || now - job.since < std::chrono::milliseconds{number_in_label(job, backfill_label)})
      continue;
    for (std::size_t i = 0; i < at_best.size(); ++i) {
      if (fits_at(job.asked.demand, at_best, i)) blockers[i].push_back(&job);
    }
  }
  return blockers;
}

JobQueue::Turn JobQueue::turn_of(const WaitingRequest& request, const Blockers& blockers,
                                 const Ledger& ledger) {
  Turn turn{.sites = room_now(ledger, std::nullopt, nullptr)};
  for (std::size_t i = 0; i < blockers.size(); ++i) {
    const WaitingRequest* blocker = blocker_of(request, blockers[i]);
    if (blocker == nullptr) continue;
    if (turn.behind == nullptr && fits_at(request.asked.demand, turn.sites, i)) turn.behind = blocker;
    turn.sites[i].open = false;
  }
  return turn;
}

void JobQueue::persist(Snapshot& snapshot) { snapshot(order_); }

}  // namespace troupe::detail
