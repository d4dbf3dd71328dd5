#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "durable/kept_state.hpp"
#include "worker/call_outcome.hpp"

namespace troupe::detail {

/// Commits a durable actor's changes, and holds its answers back meanwhile. One commit is under way at a
/// time, and the next has all that has gathered since. Needs the lock.
///
/// DURABLE-1 (output gate): no answer leaves before the state that it reflects is on disk.
/// DURABLE-2 (exactly once): a call's changes and its receipt are in one commit. A retry that finds a receipt
/// is answered from it, and any other has had no effect.
class OutputGate {
 public:
  OutputGate(Core& core, ActorName actor, Incarnation incarnation)
      : core_{core}, actor_{std::move(actor)}, incarnation_{incarnation} {}

  /// Fetches the receipts of earlier incarnations.
  void load_receipts();
  /// Answers a call that an earlier incarnation has run. False for any other.
  bool answer_from_receipt(Address caller, CallId call);

  /// A receipt without changes waits for the next commit. That is safe, because until then a retry of its
  /// call gives the same result.
  void add(ChangedMembers changes, ObjectId call = {}, std::optional<Receipt> receipt = std::nullopt);
  /// Sends the answer once all that has been added is stored.
  void release(CallOutcome answer);

  /// Whether all that has been added is stored, or never will be.
  [[nodiscard]] bool is_idle() const { return stored_ == sent_; }
  /// Of a commit. From then on nothing is committed, and every answer is this failure.
  [[nodiscard]] const std::optional<Failure>& failure() const { return failure_; }
  /// For snapshots, where the next commit has everything.
  void forget_failure() { failure_.reset(); }

  void on(const StateCommitted& message);
  void on(Address caller, const SettledCalls& message);
  void on_death(Address caller);

 private:
  struct HeldAnswer {
    std::uint64_t commit = 0;
    CallOutcome answer;
  };

  /// The receipts of one caller's calls.
  struct CallerReceipts {
    std::set<CallId> calls;
    std::vector<CallId> answered;  ///< Those that the caller has not been asked about.
    std::size_t answered_bytes = 0;
    bool has_replied = false;
  };

  void commit();
  void send(CallOutcome answer);
  void note_answered(Address caller, CallId call, std::size_t bytes);
  void drop_receipt(Address caller, CallId call);

  Core& core_;
  ActorName actor_;
  Incarnation incarnation_;
  StateChanges pending_;
  std::uint64_t sent_ = 0;  ///< These two count commits.
  std::uint64_t stored_ = 0;
  Time sent_at_;
  Duration last_commit_time_{};
  std::deque<HeldAnswer> held_;
  std::optional<Failure> failure_;
  std::map<ObjectId, Receipt> inherited_;
  std::map<Address, CallerReceipts> callers_;
};

}  // namespace troupe::detail
