#include "head/room.hpp"

#include <algorithm>

namespace troupe::detail {
namespace {

Amounts without_cpus(Amounts amounts) {
  amounts.cpus = 0;
  return amounts;
}

bool fits_somewhere(const Demand& where, const Amounts& need, const std::vector<Site>& sites) {
  for (std::size_t i = 0; i < sites.size(); ++i) {
    if (allows(where, sites[i], i) && sites[i].fit(need, where.labels)) return true;
  }
  return false;
}

/// The sites that `request` last claimed, with GPUs chosen anew, if its needs fit there.
std::optional<std::vector<RunOn>> plan_again(const WaitingRequest& request, const Demand& demand,
                                             std::vector<Site> sites) {
  std::vector<RunOn> plan = request.claimed;
  for (std::size_t i = 0; i < plan.size(); ++i) {
    Site& site = sites[plan[i].site];
    std::optional<std::vector<GpuShare>> gpus = site.fit(request.needs[i], demand.labels);
    if (!gpus || !allows(demand, site, plan[i].site)) return std::nullopt;
    site.take(request.needs[i], *gpus);
    plan[i].gpus = std::move(*gpus);
  }
  return plan;
}

/// The sites when no task runs: all that is left is actors, groups, and what blocked tasks keep.
std::vector<Site> room_without_tasks(const Ledger& ledger, const std::optional<ObjectId>& group) {
  std::vector<Site> sites = room_now(ledger, group, nullptr);
  for (const auto& [id, lease] : ledger.leases()) {
    if (lease.for_tasks() && lease.asked.demand.group == group && !ledger.blocked().contains(id))
      sites[lease.site].give_back(lease.asked.demand.need, lease.gpus);
  }
  return sites;
}

/// What the blocked lease's tasks have asked for and still need, or have only just finished with.
std::vector<const Demand*> children_of(const Lease& parent, const WaitQueue& queue, Time now) {
  std::vector<const Demand*> children;
  if (now < parent.next_child_by) children.push_back(&parent.last_child);
  for (auto next = queue.lines().lower_bound({.from = parent.worker});
       next != queue.lines().end() && next->first.from == parent.worker; ++next) {
    const WaitingRequest* oldest = next->second.first(0, [](auto /*needs*/) { return true; });
    if (oldest != nullptr && oldest->for_tasks()) children.push_back(&oldest->asked.demand);
  }
  return children;
}

}  // namespace

bool is_own(const Lease& lease, const WaitingRequest& request) {
  const LeaseHolder* holder = lease.holder(request.from);
  return request.for_tasks() && holder != nullptr && holder->pool == request.asked.pool;
}

bool is_lendable(const Lease& lease, const WaitingRequest& request, const Demand& demand) {
  return !request.reserves && lease.takes_work && !lease.holders.empty() &&
         lease.asked.job == request.asked.job && lease.holder(request.from) == nullptr &&
         can_substitute(lease.asked.demand, lease.node, demand);
}

std::vector<Site> room_now(const Ledger& ledger, const std::optional<ObjectId>& group,
                           const WaitingRequest* request) {
  std::vector<Site> sites = ledger.sites(group);
  for (const LeaseId id : ledger.blocked()) {
    const Lease& lease = ledger.leases().at(id);
    const bool could_take = request != nullptr && lease.takes_work &&
                            (is_own(lease, *request) || is_lendable(lease, *request, request->asked.demand));
    if (lease.asked.demand.group == group && !could_take)
      sites[lease.site].available.cpus += lease.asked.demand.need.cpus;
  }
  return sites;
}

void set_aside(std::vector<Site>& sites, const std::optional<ObjectId>& group, Address from,
               std::span<const Claim> claims) {
  for (const Claim& claim : claims) {
    if (claim.group == group && std::ranges::count(claim.exempt, from) == 0)
      sites[claim.site].take(claim.need, claim.gpus);
  }
}

Forecast room_soon(const Ledger& ledger, const std::optional<ObjectId>& group, const WaitingRequest* request,
                   Time now, Duration recall_timeout) {
  Forecast forecast{.sites = ledger.sites(group)};
  const auto counts_on = [&](Time waited_from) {
    const Time overdue = after(std::min(waited_from, now), recall_timeout);
    if (overdue > now) forecast.expires = std::min(forecast.expires, overdue);
    return overdue > now;
  };
  for (const auto& [id, lease] : ledger.leases()) {
    const Demand& held = lease.asked.demand;
    if (held.group != group || (!lease.for_tasks() && !lease.holders.empty())) continue;
    const bool own = request != nullptr && is_own(lease, *request);
    const bool blocked = ledger.blocked().contains(id);
    Site& site = forecast.sites[lease.site];
    bool frees_cpus = false;
    if (blocked) {
      frees_cpus = !own || !lease.takes_work;  // Otherwise the request's tasks can run in that worker.
    } else if (!own) {
      frees_cpus = counts_on(lease.cpus_wanted_since());
    }
    if (frees_cpus) site.available.cpus += held.need.cpus;
    if (own || held.cpus_only() || !counts_on(lease.wanted_since)) continue;
    site.give_back(without_cpus(held.need), lease.gpus);
    if (blocked) forecast.blocked.push_back(id);
  }
  return forecast;
}

bool fits(const LineKey& key, std::span<const Amounts> needs, const std::vector<Site>& sites) {
  if (key.strategy) return plan_group(needs, *key.strategy, key.kept, sites).has_value();
  return fits_somewhere(key.where, needs.front(), sites);
}

bool is_short_of(const Site& site, const Demand& demand, const Amounts& held) {
  const Amounts& need = demand.need;
  Amounts missing{.gpus = site.fit({.gpus = need.gpus}, demand.labels) ? 0 : need.gpus};
  if (need.cpus > site.available.cpus) missing.cpus = need.cpus;
  if (need.memory > site.available.memory) missing.memory = need.memory;
  for (const auto& entry : need.custom) {
    if (!site.available.covers({.custom = {entry}})) missing.custom.insert(entry);
  }
  return held.overlaps(missing);
}

std::optional<std::vector<RunOn>> plan_claim(const WaitingRequest& request, const Demand& demand,
                                             const std::vector<Site>& sites) {
  if (!request.claimed.empty()) {
    if (auto plan = plan_again(request, demand, sites)) return plan;
  }
  const LineKey& key = request.line->key;
  if (key.strategy) return plan_group(request.needs, *key.strategy, key.kept, sites);
  const Placement placement = place(demand, node_of_caller(request.from), sites);
  const auto* where = std::get_if<RunOn>(&placement);
  return where != nullptr ? std::optional{std::vector{*where}} : std::nullopt;
}

std::vector<Claim> claims_at(const WaitingRequest& request, const std::vector<Address>& exempt) {
  std::vector<Claim> claims;
  claims.reserve(request.claimed.size());
  for (std::size_t i = 0; i < request.claimed.size(); ++i) {
    const RunOn& where = request.claimed[i];
    claims.push_back({request.arrival, request.asked.what, request.asked.demand.group, where.site,
                      request.needs[i], where.gpus, exempt});
  }
  return claims;
}

std::vector<Claim> claims_for(const Ledger& ledger, const WaitingRequest& request, Forecast forecast) {
  std::erase_if(forecast.blocked, [&](LeaseId id) {
    return std::ranges::count(request.claimed, ledger.leases().at(id).site, &RunOn::site) == 0;
  });
  if (forecast.blocked.empty()) return claims_at(request, {});
  for (const LeaseId id : forecast.blocked) {
    const Lease& lease = ledger.leases().at(id);
    forecast.sites[lease.site].take(without_cpus(lease.asked.demand.need), lease.gpus);
  }
  if (auto plan = plan_again(request, request.asked.demand, std::move(forecast.sites))) {
    std::vector<Claim> claims = claims_at(request, {});
    for (std::size_t i = 0; i < claims.size(); ++i) claims[i].gpus = std::move((*plan)[i].gpus);
    return claims;
  }
  std::vector<Claim> claims = claims_at(request, workers_below(ledger, forecast.blocked));
  for (Claim& claim : claims) claim.need.cpus = 0;
  return claims;
}

std::vector<Address> workers_below(const Ledger& ledger, std::span<const LeaseId> leases) {
  std::vector<Address> workers;
  for (const LeaseId id : leases) workers.push_back(ledger.leases().at(id).worker);
  for (std::size_t i = 0; i < workers.size(); ++i) {
    for (const auto& [id, lease] : ledger.leases()) {
      if (lease.holder(workers[i]) != nullptr && lease.worker &&
          std::ranges::count(workers, lease.worker) == 0)
        workers.push_back(lease.worker);
    }
  }
  return workers;
}

std::vector<LeaseId> stranded_parents(const Ledger& ledger, const WaitQueue& queue,
                                      const WaitingRequest& request, std::span<const RunOn> plan, Time now) {
  const std::optional<ObjectId>& group = request.asked.demand.group;
  const std::vector<Site> before = room_without_tasks(ledger, group);
  std::vector<Site> left = before;
  for (std::size_t i = 0; i < plan.size(); ++i) left[plan[i].site].take(request.needs[i], plan[i].gpus);
  std::vector<LeaseId> parents;
  for (const LeaseId id : ledger.blocked()) {
    const Lease& parent = ledger.leases().at(id);
    const auto is_stranded = [&](const Demand* child) {
      const bool runs_in_parent =
          parent.takes_work && can_substitute(parent.asked.demand, parent.node, *child);
      return child->group == group && !runs_in_parent && fits_somewhere(*child, child->need, before) &&
             !fits_somewhere(*child, child->need, left);
    };
    if (std::ranges::any_of(children_of(parent, queue, now), is_stranded)) parents.push_back(id);
  }
  return parents;
}

}  // namespace troupe::detail
