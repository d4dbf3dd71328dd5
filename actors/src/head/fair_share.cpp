#include "head/fair_share.hpp"

#include <algorithm>
#include <limits>
#include <tuple>

#include "head/snapshot.hpp"

namespace troupe::detail {
namespace {

/// A program's first request, and what counts against it.
struct Contender {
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
  std::vector<Contender> contenders;
  for (std::size_t i = 0; i < requests.size(); ++i) {
    const auto found = std::ranges::find(contenders, requests[i]->asked.job, &Contender::job);
    if (found == contenders.end()) {
      contenders.push_back({.job = requests[i]->asked.job, .index = i});
    } else if (order_in_program(*requests[i]) < order_in_program(*requests[found->index])) {
      found->index = i;
    }
  }
  if (contenders.size() == 1) return contenders.front().index;

  for (Contender& contender : contenders)
    contender.turn = requests[contender.index]->turn.value_or(last_grant(contender.job));
  for (const auto& [id, lease] : ledger.leases()) {
    const bool contested = lease.wanted_since != never || lease.granted > recent;
    if (!contested || !lease.for_tasks() || ledger.blocked().contains(id)) continue;
    const auto holder = std::ranges::find(contenders, lease.asked.job, &Contender::job);
    if (holder != contenders.end() && lease.granted <= holder->turn) holder->held += lease.asked.demand.need;
  }
  Amounts total;
  for (const Site& node : ledger.sites({})) {
    if (node.alive) total += node.capacity;
  }
  const auto rank = [&](const Contender& contender) {
    return std::tuple{dominant_share(contender.held, total), contender.turn,
                      order_in_program(*requests[contender.index])};
  };
  return std::ranges::min_element(contenders, {}, rank)->index;
}

void FairShare::persist(Snapshot& snapshot) { snapshot(last_grants_); }

}  // namespace troupe::detail
