#pragma once

#include <deque>
#include <list>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "head/ledger.hpp"
#include "listings.hpp"
#include "protocol/environment.hpp"

namespace troupe::detail {

/// The placement actor. It grants leases, oldest request first, recalls those that others wait for, and
/// lends out a worker whose tasks all wait, so that nested calls need no further processes.
///
/// PLACE-2 (a short wait): a task whose data's node is busy with other tasks waits briefly for it.
class PlacementActor final : public Receiver {
 public:
  PlacementActor(Transport& transport, Clock& clock)
      : transport_{transport}, clock_{clock}, watcher_{transport} {}

  void on_frame(const Frame& frame) override;
  void on_time() override { schedule(); }

  [[nodiscard]] const Ledger& ledger() const { return ledger_; }

  void on(Address from, const JoinNode& message);
  void on(Address from, const NodeGone& message);
  void on(Address from, const DrainNode& message);
  void on(Address from, const ListAllocations& message);
  void on(Address from, const ListNodes& message);
  void on(Address from, const ListPlacements& message);
  void on(Address from, RequestLease message);
  void on(Address from, const WithdrawRequest& message);
  void on(Address from, const WorkerAssigned& message);
  void on(Address from, const ReturnLease& message);
  void on(Address from, const LeaseEnded& message);
  void on(Address from, const LeaseBlocked& message);
  void on(Address from, ReserveGroup message);
  void on(Address from, const ReleaseGroup& message);

 private:
  struct Waiting {
    Time since;
    Time next_notice;
    bool said_infeasible = false;
    Time leaves_data{};  ///< When a task stops waiting for its data's node.
  };
  struct Request {
    Address from;
    RequestLease asked;
    Waiting waiting;
  };
  struct GroupRequest {
    ObjectId group;
    Waiting waiting;
  };
  /// Room that an older, larger request is gathering, which later tasks may not take.
  struct Claim {
    std::size_t node = 0;
    Amounts need;
  };

  void enqueue(Address from, RequestLease message);
  void schedule();
  /// These return true if the request has been dealt with.
  bool serve(GroupRequest& request);
  bool serve(Request& request);
  bool serve_at_data(const Request& request);
  bool lend(const Request& request);
  void grant(const Request& request, const RunOn& where);

  bool waits_for_data(Request& request);
  [[nodiscard]] std::optional<std::vector<Site>> sites_for(const Request* request) const;
  void recall_for(const Request& request);
  void recall_for(const Group& group, const Waiting& waiting);
  std::vector<Site> sites_after_recall(const Request* request);
  void recall(LeaseId id, Lease& lease);
  void recall_from_draining();
  void evacuate_groups();
  bool is_gathering(const Waiting& waiting);
  bool notice_is_due(Waiting& waiting, Duration warn_after);

  void let_go(LeaseId id, Address holder, WorkerFate fate);
  void release(ObjectId group);
  void record(std::string what, NodeId node, PlacementReason reason);
  void on_death(Address process);

  Transport& transport_;
  Clock& clock_;
  Watcher watcher_;
  Ledger ledger_;
  std::list<Request> requests_;
  std::list<GroupRequest> group_requests_;
  std::vector<Claim> claims_;
  std::deque<PlacementDecision> decisions_;
  std::vector<NodeId> draining_;
};

}  // namespace troupe::detail
