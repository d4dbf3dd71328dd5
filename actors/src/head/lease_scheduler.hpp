#pragma once

#include <deque>
#include <string>
#include <vector>

#include "head/fair_share.hpp"
#include "head/job_queue.hpp"
#include "head/wait_warnings.hpp"
#include "listings.hpp"
#include "monitoring/requests.hpp"

namespace troupe::detail {

/// Serves the requests that wait. It grants leases and reserves groups, recalls the leases that others wait
/// for, and lends out a worker whose tasks all wait, so that nested calls need no further processes.
///
/// PLACE-2 (a short wait): a task whose data's node is busy with other tasks waits briefly for it.
/// PLACE-3 (no starvation): a request that will fit when the running tasks end claims that room, and the
/// requests after it in `FairShare`'s order cannot take it. Any other request holds nothing back.
/// PLACE-4 (claims cannot deadlock): a claim never keeps out the children of a blocked task that it waits
/// for, and it lapses while a lease that it counts on is overdue.
/// PLACE-5 (linear cost): an event visits the lines, and the requests that it serves, but not the others.
class LeaseScheduler {
 public:
  LeaseScheduler(Transport& transport, Clock& clock, Watcher& watcher, Ledger& ledger)
      : transport_{transport},
        clock_{clock},
        watcher_{watcher},
        ledger_{ledger},
        warnings_{transport, clock} {}

  /// A new request frees nothing, so these serve it alone.
  void request(Address from, RequestLease asked);
  void request(const Group& group);
  /// These queue again what a lost node had, for the next `schedule`.
  void request_again(const Lease& lease);
  void request_again(const Group& group);
  void withdraw(Address from, RequestId request);
  void on_death(Address process);

  /// What was feasible may no longer be, and the other way round.
  void on_nodes_changed();
  /// Requests that only such nodes could meet then wait for them.
  void expect(const std::vector<ExpectedNodes>& nodes);
  void on_group_changed(ObjectId group) { changed_groups_.push_back(group); }
  /// Its last holder has let go.
  void on_lease_back(const Lease& lease);

  /// Serves what can be served. Call it whenever room may have been freed, and when the clock wakes.
  void schedule();
  void recall(LeaseId id, Lease& lease);

  [[nodiscard]] std::vector<PendingInfo> pending();
  [[nodiscard]] std::vector<WaitingDemand> demand();
  [[nodiscard]] const std::deque<PlacementDecision>& decisions() const { return decisions_; }

  void persist(Snapshot& snapshot);

 private:
  /// How long a task waits for its data's node. A block of 8 MiB takes about as long to cross a gigabit
  /// network.
  static constexpr Duration locality_wait = std::chrono::milliseconds{100};

  enum class Outcome : std::uint8_t { Served, Waits, LineWaits };

  WaitingRequest make_request(Address from, RequestLease asked);
  WaitingRequest& enqueue(WaitingRequest request);
  WaitingRequest& enqueue(const Group& group);
  /// Refuses the request, puts it in its line, or sets it aside until nodes or its group change. Returns true
  /// if it is in a line.
  bool classify(WaitingRequest& request);
  bool classify_group(WaitingRequest& request);
  void set_infeasible(WaitingRequest& request, bool infeasible);
  void classify_all(const std::vector<Sequence>& arrivals);
  void admit(WaitingRequest& request);
  bool classify_changed_groups();

  void serve_lines();
  WaitingRequest* next_in(const WaitLine& line, std::size_t slot, PoolId skipped);
  /// A request that is served stays in the queue, for the caller to remove.
  Outcome serve(WaitingRequest& request);
  Outcome serve_group(WaitingRequest& request);
  Outcome serve_job(WaitingRequest& request);
  [[nodiscard]] Placement place_now(const WaitingRequest& request) const;
  bool waits_for_data(WaitingRequest& request);
  bool yields_to_children(WaitingRequest& request, const std::vector<RunOn>& plan);
  void gather_room(WaitingRequest& request, const Demand& demand);
  void move_to_front(WaitingRequest& request);
  void recall_for(const WaitingRequest& request, const Demand& demand, const std::vector<Site>& soon);

  void grant(const WaitingRequest& request, const RunOn& where);
  bool lend(const WaitingRequest& request, const Demand& demand);
  Sequence count_grant(JobId job);
  void record(std::string what, NodeId node, PlacementReason reason);

  Transport& transport_;
  Clock& clock_;
  Watcher& watcher_;
  Ledger& ledger_;
  WaitQueue queue_;
  FairShare shares_;
  JobQueue jobs_;
  std::optional<JobQueue::Blockers> blockers_;  ///< Since the last grant in this round.
  bool has_started_job_ = false;  ///< In this round of `schedule`, so the jobs behind it need another.
  std::vector<Site> expected_;    ///< As many of each kind as could be started.
  WaitWarnings warnings_;
  std::vector<Claim> claims_;
  std::vector<ObjectId> changed_groups_;
  std::deque<PlacementDecision> decisions_;
  Sequence sequence_ = 0;
};

}  // namespace troupe::detail
