#pragma once

#include <map>
#include <string>
#include <vector>

#include "head/lease_scheduler.hpp"

namespace troupe::detail {

/// The placement actor. It keeps the ledger in step with what nodes and holders report, and leaves the
/// requests to its scheduler.
class PlacementActor final : public Receiver {
 public:
  PlacementActor(Transport& transport, Clock& clock)
      : transport_{transport},
        clock_{clock},
        watcher_{transport},
        scheduler_{transport, clock, watcher_, ledger_} {}

  void on_frame(const Frame& frame) override;
  void on_time() override { schedule(); }

  [[nodiscard]] const Ledger& ledger() const { return ledger_; }

  void on(Address from, const JoinNode& message);
  void on(Address from, const NodeGone& message);
  void on(Address from, const DrainNode& message);
  void on(Address from, const ListAllocations& message);
  void on(Address from, const ListNodes& message);
  void on(Address from, const ListPlacements& message);
  void on(Address from, const ListWorkerLeases& message);
  void on(Address from, const ListDemand& message);
  void on(Address from, const ExpectNodes& message);
  void on(Address from, PreferGpu message);
  void on(Address from, RequestLease message);
  void on(Address from, const WithdrawRequest& message);
  void on(Address from, const WorkerAssigned& message);
  void on(Address from, const ReturnLease& message);
  void on(Address from, const LeaseEnded& message);
  void on(Address from, const LeaseBlocked& message);
  void on(Address from, ReserveGroup message);
  void on(Address from, const ReleaseGroup& message);

  void persist(Snapshot& snapshot);

 private:
  void schedule();
  void recall_from_draining();
  void evacuate_groups();
  void let_go(LeaseId id, Address holder, WorkerDisposition disposition);
  void release(ObjectId group);
  void on_death(Address process);

  Transport& transport_;
  Clock& clock_;
  Watcher watcher_;
  Ledger ledger_;
  LeaseScheduler scheduler_;
  std::vector<NodeId> draining_;
  std::map<Address, std::string> preferred_gpus_;  ///< For each sender's next RequestLease.
};

}  // namespace troupe::detail
