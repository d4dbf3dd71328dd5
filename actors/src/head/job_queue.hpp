#pragma once

#include <set>
#include <utility>
#include <vector>

#include "head/wait_queue.hpp"

namespace troupe::detail {

/// The order among the requests for jobs' own commands. It has no say over tasks and actors, on which the
/// running jobs depend.
///
/// QUEUE-1 (in order): a job does not start while one that is ahead of it, and wants some of the same, could.
/// QUEUE-2 (backfill is bounded): once a job has waited its time, later ones keep off the nodes that it could
/// get.
class JobQueue {
 public:
  /// For each node, the jobs to which later ones must leave it, in order. It holds until anything is granted,
  /// returned or withdrawn.
  using Blockers = std::vector<std::vector<const WaitingRequest*>>;

  struct Turn {
    const WaitingRequest* behind = nullptr;  ///< A job that holds this one back, on some nodes or on all.
    std::vector<Site> sites;                 ///< The nodes as they are now, with those closed.
  };

  [[nodiscard]] static bool is_queued(const WaitingRequest& request);
  /// This and `turn_of` require `is_queued`.
  [[nodiscard]] static bool is_ahead(const WaitingRequest& one, const WaitingRequest& other);
  [[nodiscard]] static Turn turn_of(const WaitingRequest& request, const Blockers& blockers,
                                    const Ledger& ledger);

  void add(const WaitingRequest& request);
  [[nodiscard]] Blockers blockers(WaitQueue& queue, const Ledger& ledger, Time now);

  void persist(Snapshot& snapshot);

 private:
  std::set<std::pair<std::int64_t, Sequence>> order_;  ///< Negated priorities. Some may have left the queue.
};

}  // namespace troupe::detail
