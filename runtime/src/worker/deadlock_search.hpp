#pragma once

#include <cstdint>
#include <set>
#include <vector>

#include "worker/hosted_actors.hpp"
#include "worker/wait_graph.hpp"

namespace troupe::detail {

/// Looks for a cycle behind the calls of this worker's actors that have waited for long, and names it in the
/// log. It asks each process along the way what the next call waits for. Needs the lock.
///
/// DEADLOCK-1 (no false alarm): only waits that began before the search count, so all of them held at one
/// moment.
class DeadlockSearch {
 public:
  DeadlockSearch(Core& core, HostedActors& actors, const Executions& started)
      : core_{core}, actors_{actors}, started_{started} {}

  /// An actor's call has begun to wait.
  void arm();
  void on_time();
  void on(Address from, WaitsFound message);

  /// This worker's part of anyone's search.
  void report_waits(const std::vector<WaitTarget>& subjects, std::vector<WaitReport>& reports);

 private:
  /// Short enough for two searches to end within `warn_after` of a cycle's closing.
  [[nodiscard]] Duration interval() const { return core_.welcome.settings.warn_after / 3; }
  [[nodiscard]] WaitTarget target_for(const Execution& call) const;
  [[nodiscard]] WaitReport report_of(const Execution& call) const;
  [[nodiscard]] std::vector<WaitClause> clauses_of(const Execution& call) const;
  void report_turn(const WaitTarget& subject, std::vector<WaitReport>& reports);
  void begin();
  void ask(const std::vector<WaitTarget>& targets);
  void conclude();
  void announce(const std::vector<const WaitReport*>& cycle);

  Core& core_;
  HostedActors& actors_;
  const Executions& started_;
  Time next_search_ = never;
  std::set<WaitTarget> announced_;

  // Of the search under way.
  std::uint64_t search_ = 0;
  Time began_;
  std::vector<WaitTarget> roots_;
  std::set<WaitTarget> asked_;
  std::size_t unanswered_ = 0;
  WaitGraph graph_;
};

}  // namespace troupe::detail
