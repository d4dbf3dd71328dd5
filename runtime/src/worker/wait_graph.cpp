#include "worker/wait_graph.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

namespace troupe::detail {
namespace {

constexpr std::size_t max_calls_named = 50;

std::optional<WaitTarget> first_obstacle(const WaitReport& report, const std::set<WaitTarget>& stuck) {
  const auto is_stuck = [&](const WaitTarget& target) { return stuck.contains(target); };
  for (const WaitClause& clause : report.clauses) {
    const auto blocked = static_cast<std::size_t>(std::ranges::count_if(clause.targets, is_stuck));
    if (blocked > 0 && clause.targets.size() - blocked < clause.needed)
      return *std::ranges::find_if(clause.targets, is_stuck);
  }
  return std::nullopt;
}

}  // namespace

/// Starts with all stuck, and frees each subject once its clauses are met.
std::set<WaitTarget> stuck_in(const WaitGraph& graph) {
  struct Unmet {
    const WaitTarget* subject = nullptr;
    std::int64_t missing = 0;
  };
  std::vector<Unmet> clauses;
  std::multimap<WaitTarget, std::size_t> clauses_with;
  std::map<WaitTarget, std::size_t> unmet_counts;
  std::vector<WaitTarget> freed;
  for (const auto& [subject, report] : graph) {
    for (const WaitClause& clause : report.clauses) {
      std::int64_t missing = clause.needed;
      for (const WaitTarget& target : clause.targets) missing -= graph.contains(target) ? 0 : 1;
      if (missing <= 0) continue;
      for (const WaitTarget& target : clause.targets) clauses_with.emplace(target, clauses.size());
      clauses.push_back({&subject, missing});
      ++unmet_counts[subject];
    }
    if (!unmet_counts.contains(subject)) freed.push_back(subject);
  }
  while (!freed.empty()) {
    const auto [first, last] = clauses_with.equal_range(freed.back());
    freed.pop_back();
    for (auto next = first; next != last; ++next) {
      Unmet& clause = clauses[next->second];
      if (--clause.missing == 0 && --unmet_counts[*clause.subject] == 0) freed.push_back(*clause.subject);
    }
  }
  std::set<WaitTarget> stuck;
  for (const auto& [subject, unmet] : unmet_counts) {
    if (unmet > 0) stuck.insert(subject);
  }
  return stuck;
}

std::vector<const WaitReport*> cycle_through(const WaitTarget& start, const WaitGraph& graph,
                                             const std::set<WaitTarget>& stuck) {
  std::vector<const WaitReport*> path;
  std::set<WaitTarget> seen;
  std::optional<WaitTarget> next = stuck.contains(start) ? std::optional{start} : std::nullopt;
  while (next && seen.insert(*next).second)
    next = first_obstacle(*path.emplace_back(&graph.at(*next)), stuck);
  if (next != start) path.clear();
  return path;
}

std::string describe_cycle(const std::vector<const WaitReport*>& cycle) {
  std::string text = "deadlock: " + cycle.front()->call;
  std::size_t named = 1;
  bool is_queued = false;
  for (std::size_t i = 1; i <= cycle.size(); ++i) {
    const WaitReport& report = *cycle[i % cycle.size()];
    is_queued = is_queued || report.subject.kind == WaitTarget::Kind::Turn;
    if (report.call.empty()) continue;
    if (++named <= max_calls_named) {
      text += fmt::format("{} {} {}", named > 2 ? ", which" : "",
                          is_queued ? "is queued behind" : "waits for", report.call);
    }
    is_queued = false;
  }
  if (named > max_calls_named) text += fmt::format(", and so on through {} calls", named - 1);
  return text +
         ". Return the future instead of waiting for it, or give one of these actors more `concurrency`";
}

}  // namespace troupe::detail
