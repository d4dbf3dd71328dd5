#pragma once

#include <map>
#include <span>

#include "head/wait_queue.hpp"

namespace troupe::detail {

/// Decides whose request is served next.
///
/// Programs go in the order of their dominant share: the largest fraction of the cluster's CPUs, GPUs, memory
/// or custom resource that their running tasks hold while others wait for it. Of equal ones, the program that
/// was granted something longest ago goes first. Within a program, the lines take turns.
///
/// What a program gains while its first request waits does not count against that request. So that request
/// moves ahead as the program's earlier tasks end, whatever the program does elsewhere.
class FairShare {
 public:
  /// Returns true if the program was not known.
  bool on_grant(JobId job, Sequence now) { return last_grants_.insert_or_assign(job, now).second; }
  void forget(JobId job) { last_grants_.erase(job); }
  [[nodiscard]] Sequence last_grant(JobId job) const;

  /// The index of the request to serve next. Leases granted after `recent` count although nobody has had the
  /// time to recall them. Requires at least one request.
  [[nodiscard]] std::size_t next(std::span<WaitingRequest* const> requests, const Ledger& ledger,
                                 Sequence recent) const;

  void persist(Snapshot& snapshot);

 private:
  std::map<JobId, Sequence> last_grants_;
};

}  // namespace troupe::detail
