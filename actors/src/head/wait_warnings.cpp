#include "head/wait_warnings.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "head/explanations.hpp"
#include "head/snapshot.hpp"

namespace troupe::detail {
namespace {

// A scan visits every waiting request.
constexpr Duration min_time_between_scans = std::chrono::milliseconds{100};

/// A pool makes several requests for the same tasks, which count once. Each actor or group counts.
std::size_t count_distinct(std::vector<PoolId> pools) {
  const std::size_t others = std::erase(pools, PoolId{});
  std::ranges::sort(pools);
  return others + pools.size() - std::ranges::unique(pools).size();
}

std::string warning_for(const WaitingRequest& request, Time now, const Ledger& ledger,
                        std::span<const Claim> claims) {
  const RequestLease& asked = request.asked;
  if (!request.infeasible) {
    return fmt::format("{} has waited {:.3g} s for {}. {}", asked.what,
                       std::chrono::duration<double>{now - request.since}.count(),
                       to_string(asked.demand.need), WaitExplainer{ledger, claims}.why_waiting(request));
  }
  if (request.reserves)
    return why_not_reserved(ledger, ledger.groups().at(request.reserves)) + ". It waits for nodes to join.";
  return asked.what + " waits for a node to join: " + why_infeasible(ledger, asked.demand) + ".";
}

}  // namespace

void WaitWarnings::expect(WaitingRequest& request, Time time) {
  request.next_warning = time;
  next_due_ = std::min(next_due_, time);
}

void WaitWarnings::send_due(WaitQueue& queue, const Ledger& ledger, std::span<const Claim> claims) {
  if (next_due_ == never || !clock_.reached(std::max(next_due_, next_scan_))) return;
  const Time now = clock_.now();
  std::erase_if(topics_, [&](const auto& entry) { return entry.second.quiet_until <= now; });
  std::set<std::pair<Address, PoolId>> busy;
  for (const auto& [id, lease] : ledger.leases()) {
    for (const LeaseHolder& holder : lease.holders) busy.emplace(holder.address, holder.pool);
  }
  const auto topic_of = [&](const WaitingRequest& request) {
    const RequestLease& asked = request.asked;
    return Topic{request.from, asked.job, asked.what, request.infeasible,
                 busy.contains({request.from, asked.pool}) ? asked.pool : PoolId{}};
  };

  for (auto& [arrival, request] : queue.requests()) {
    if (request.next_warning > now) continue;
    Summary& summary = topics_[topic_of(request)];
    if (summary.quiet_until > now) {
      request.next_warning = summary.quiet_until;
    } else if (summary.subject == nullptr || (summary.subject->warned && !request.warned)) {
      summary.subject = &request;
    }
  }
  next_due_ = never;
  for (auto& [arrival, request] : queue.requests()) {
    const auto topic = topics_.find(topic_of(request));
    if (topic != topics_.end() && topic->second.subject != nullptr) {
      topic->second.pools.push_back(request.asked.pool);
      request.warned = true;
      // The sender of a lease request drops repeated warnings. A group's warning goes straight to the log.
      request.next_warning = request.reserves ? never : after(now, request.asked.warn_after);
    }
    next_due_ = std::min(next_due_, request.next_warning);
  }
  for (auto& [topic, summary] : topics_) {
    if (summary.subject != nullptr) send(summary, ledger, claims);
  }
  next_scan_ = now + min_time_between_scans;
  clock_.wake_at(std::max(next_due_, next_scan_));
}

void WaitWarnings::send(Summary& summary, const Ledger& ledger, std::span<const Claim> claims) {
  const WaitingRequest& request = *std::exchange(summary.subject, nullptr);
  summary.quiet_until = after(clock_.now(), request.asked.warn_after);
  std::string text = warning_for(request, clock_.now(), ledger, claims);
  if (const std::size_t count = count_distinct(std::exchange(summary.pools, {})); count > 1)
    text += fmt::format(" In all, {} requests for {} are waiting.", count, request.asked.what);
  if (request.reserves) {
    transport_.send(request.asked.job.driver, Log::warning(std::move(text)));
  } else {
    transport_.send(request.from, StillWaiting{request.asked.request, std::move(text)});
  }
}

void WaitWarnings::persist(Snapshot& snapshot) { snapshot(topics_, next_due_, next_scan_); }

}  // namespace troupe::detail
