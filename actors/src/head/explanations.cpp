#include "head/explanations.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

namespace troupe::detail {

Amounts total_of(const Group& group) {
  Amounts total;
  for (const Site& bundle : group.bundles) total += bundle.capacity;
  return total;
}

std::string describe(const Group& group) {
  return fmt::format("a placement group of {} bundles", group.bundles.size());
}

std::string why_group_never_fits(const Group& group, const std::vector<Site>& nodes) {
  for (std::size_t i = 0; i < group.bundles.size(); ++i) {
    const Placement alone = place({.need = group.bundles[i].capacity}, std::nullopt, nodes);
    const auto* infeasible = std::get_if<Infeasible>(&alone);
    if (infeasible != nullptr) return fmt::format("for bundle {} {}", i, infeasible->why);
  }
  return fmt::format("together they need {}, which the {} live nodes cannot hold with this strategy",
                     to_string(total_of(group)), std::ranges::count_if(nodes, &Site::alive));
}

std::string holders_of(const Ledger& ledger, const Demand& demand) {
  std::map<std::string, int> holders;
  const auto add = [&](const std::string& what, const Amounts& held, NodeId node) {
    if (held.overlaps(demand.need))
      ++holders[fmt::format("{} on node {} ({})", what, troupe::to_string(node), to_string(held))];
  };
  for (const auto& [id, lease] : ledger.leases()) {
    if (lease.asked.demand.group == demand.group &&
        allows(demand, ledger.sites(demand.group)[lease.site], lease.site)) {
      add((lease.for_tasks() ? "task " : "actor ") + lease.asked.what, lease.asked.demand.need, lease.node);
    }
  }
  for (const auto& [id, group] : ledger.groups()) {
    for (const Site& bundle : group.bundles) {
      if (!demand.group && bundle.alive) add("a placement group", bundle.capacity, bundle.node);
    }
  }
  if (holders.empty()) return "Its placement group is waiting for a node.";
  std::string text;
  for (const auto& [holder, count] : holders) {
    text += fmt::format("{}{}{}", text.empty() ? "Held by " : "; ",
                        count > 1 ? fmt::format("{} x ", count) : "", holder);
  }
  return text + ".";
}

std::string why_waiting(const Ledger& ledger, const Demand& demand) {
  if (demand.group) return holders_of(ledger, demand);
  const Placement placement = place(demand, std::nullopt, ledger.sites({}));
  const auto* infeasible = std::get_if<Infeasible>(&placement);
  return infeasible != nullptr ? "It waits for a node to join: " + infeasible->why + "."
                               : holders_of(ledger, demand);
}

std::string why_waiting(const Ledger& ledger, const Group& group) {
  const std::vector<Site> empty = ledger.emptied_nodes(group);
  return group.plan(empty) ? holders_of(ledger, {.need = total_of(group)})
                           : "It waits for nodes to join: " + why_group_never_fits(group, empty) + ".";
}

}  // namespace troupe::detail
