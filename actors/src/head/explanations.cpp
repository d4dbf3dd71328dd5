#include "head/explanations.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "origin.hpp"

namespace troupe::detail {
namespace {

std::string why_group_never_fits(const Ledger& ledger, const Group& group) {
  const std::vector<Site> nodes = ledger.emptied_nodes(group);
  for (std::size_t i = 0; i < group.bundles.size(); ++i) {
    const Placement alone = place({.need = group.bundles[i].capacity}, std::nullopt, nodes);
    const auto* infeasible = std::get_if<Infeasible>(&alone);
    if (infeasible != nullptr) return fmt::format("for bundle {} {}", i, infeasible->why);
  }
  return fmt::format("together they need {}, which the {} live nodes cannot hold with this strategy",
                     to_string(total_of(group)), std::ranges::count_if(nodes, &Site::alive));
}

WaitExplainer::Holders holders_of(const Ledger& ledger, const Demand& demand) {
  std::map<std::string, int> holders;
  const auto add = [&](const std::string& what, const Amounts& held, NodeId node) {
    if (held.overlaps(demand.need))
      ++holders[fmt::format("{} on node {} ({})", what, troupe::to_string(node), to_string(held))];
  };
  for (const auto& [id, lease] : ledger.leases()) {
    if (lease.asked.demand.group == demand.group &&
        allows(demand, ledger.sites(demand.group)[lease.site], lease.site)) {
      const char* kind = lease.for_tasks() ? "task " : "actor ";
      add((is_job(lease.asked.what) ? "" : kind) + lease.asked.what, lease.asked.demand.need, lease.node);
    }
  }
  for (const auto& [id, group] : ledger.groups()) {
    for (const Site& bundle : group.bundles) {
      if (!demand.group && bundle.alive) add("a placement group", bundle.capacity, bundle.node);
    }
  }
  if (holders.empty()) return {};
  std::string text;
  for (const auto& [holder, count] : holders) {
    text += fmt::format("{}{}{}", text.empty() ? "Held by " : "; ",
                        count > 1 ? fmt::format("{} x ", count) : "", holder);
  }
  return {text + ".", std::ranges::all_of(holders, [](const auto& holder) { return is_job(holder.first); })};
}

/// The claim that keeps a request out of room that is free, if any.
const Claim* claim_against(const Ledger& ledger, const WaitingRequest& request,
                           std::span<const Claim> claims) {
  if (claims.empty() || request.line == nullptr) return nullptr;
  const std::optional<ObjectId>& group = request.asked.demand.group;
  std::vector<Site> sites = room_now(ledger, group, &request);
  if (!fits(request.line->key, request.needs, sites)) return nullptr;
  for (const Claim& claim : claims) {
    if (claim.request == request.arrival) break;
    set_aside(sites, group, request.from, {&claim, 1});
    if (!fits(request.line->key, request.needs, sites)) return &claim;
  }
  return nullptr;
}

}  // namespace

Amounts total_of(const Group& group) {
  Amounts total;
  for (const Site& bundle : group.bundles) total += bundle.capacity;
  return total;
}

std::string describe(const Group& group) {
  return fmt::format("a placement group of {} bundles", group.bundles.size());
}

std::string why_infeasible(const Ledger& ledger, const Demand& demand) {
  return std::get<Infeasible>(place(demand, std::nullopt, ledger.sites(demand.group))).why;
}

std::string why_not_reserved(const Ledger& ledger, const Group& group) {
  return describe(group) + " cannot be reserved: " + why_group_never_fits(ledger, group);
}

std::string WaitExplainer::why_waiting(const WaitingRequest& request) {
  const Demand& demand = request.asked.demand;
  if (request.infeasible && request.reserves)
    return "It waits for nodes to join: " +
           why_group_never_fits(ledger_, ledger_.groups().at(request.reserves)) + ".";
  if (request.infeasible) return "It waits for a node to join: " + why_infeasible(ledger_, demand) + ".";
  if (request.line == nullptr) return "Its placement group is waiting for a node.";
  const auto [known, is_new] = holders_.try_emplace(request.line);
  if (is_new) known->second = holders_of(ledger_, demand);
  std::string holders = known->second.text;
  if (known->second.are_all_jobs && !is_job(request.asked.what)) {
    holders +=
        " A job's own command holds that until it ends, and its tasks and actors ask for their own. "
        "Submit it without --cpus, --gpus, --memory or --resource, or stop one of those jobs.";
  }
  const Claim* claim = claim_against(ledger_, request, claims_);
  if (claim == nullptr) return holders.empty() ? "It waits for running tasks to end." : holders;
  return fmt::format("{}{}The free room is kept for {}, which is ahead of it.", holders,
                     holders.empty() ? "" : " ", claim->what);
}

}  // namespace troupe::detail
