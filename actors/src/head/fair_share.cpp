#include "head/fair_share.hpp"

#include <algorithm>
#include <limits>
#include <tuple>

#include "head/snapshot.hpp"

namespace troupe::detail {
namespace {

/// A program's first request, and what counts against it.
struct Candidate {
  JobId job;
  std::size_t index = 0;
  Sequence turn = 0;
  Amounts held;
};

std::pair<Sequence, Sequence> order_in_program(const WaitingRequest& request) {
  return {request.reached_front.value_or(std::numeric_limits<Sequence>::max()), request.arrival};
}

double dominant_share(const Amounts& held, const Amounts& total) {
  double share = 0;
  const auto consider = [&](std::int64_t part, std::int64_t whole) {
    if (whole > 0) share = std::max(share, static_cast<double>(part) / static_cast<double>(whole));
  };
  consider(held.cpus, total.cpus);
  consider(held.gpus, total.gpus);
  consider(held.memory, total.memory);
  for (const auto& [name, whole] : total.custom) {
    if (const auto part = held.custom.find(name); part != held.custom.end()) consider(part->second, whole);
  }
  return share;
}

}  // namespace

Sequence FairShare::last_grant(JobId job) const {
  const auto found = last_grants_.find(job);
  return found == last_grants_.end() ? 0 : found->second;
}

std::size_t FairShare::next(std::span<WaitingRequest* const> requests, const Ledger& ledger,
                            Sequence recent) const {
  std::vector<Candidate> candidates;
  for (std::size_t i = 0; i < requests.size(); ++i) {
    const auto found = std::ranges::find(candidates, requests[i]->asked.job, &Candidate::job);
    if (found == candidates.end()) {
      candidates.push_back({.job = requests[i]->asked.job, .index = i});
    } else if (order_in_program(*requests[i]) < order_in_program(*requests[found->index])) {
      found->index = i;
    }
  }
  if (candidates.size() == 1) return candidates.front().index;

  for (Candidate& candidate : candidates)
    candidate.turn = requests[candidate.index]->turn.value_or(last_grant(candidate.job));
  for (const auto& [id, lease] : ledger.leases()) {
    const bool contested = lease.wanted_since != never || lease.granted > recent;
    if (!contested || !lease.for_tasks() || ledger.blocked().contains(id)) continue;
    const auto holder = std::ranges::find(candidates, lease.asked.job, &Candidate::job);
    if (holder != candidates.end() && lease.granted <= holder->turn) holder->held += lease.asked.demand.need;
  }
  Amounts total;
  for (const Site& node : ledger.sites({})) {
    if (node.alive) total += node.capacity;
  }
  const auto rank = [&](const Candidate& candidate) {
    return std::tuple{dominant_share(candidate.held, total), candidate.turn,
                      order_in_program(*requests[candidate.index])};
  };
  return std::ranges::min_element(candidates, {}, rank)->index;
}

void FairShare::persist(Snapshot& snapshot) { snapshot(last_grants_); }

}  // namespace troupe::detail
