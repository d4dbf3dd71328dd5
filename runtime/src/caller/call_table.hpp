#pragma once

#include <optional>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "caller/call.hpp"
#include "caller/caller_environment.hpp"
#include "caller/object_table.hpp"

namespace troupe::detail {

/// A process's unfinished calls: their inputs, results, streams, cancellation and lineage.
class CallTable {
 public:
  CallTable(CallerEnvironment env, ObjectTable& objects) : env_{env}, objects_{objects} {}

  /// The submitter gets `on_ready` once the inputs are there, perhaps before this returns.
  void add(CallSpec spec, const ObjectRef& result, Submitter& submitter, ObjectId parent = {});
  /// For a call that has come back from a worker. If an input has been lost since it was sent, returns true,
  /// and the submitter gets `on_ready` again.
  bool awaits_inputs_again(Call& call);
  /// Runs the recipe of a lost object, and those of the inputs that have been freed since.
  bool rebuild(const ObjectRef& object, Submitter& submitter);

  [[nodiscard]] Call* find(CallId id);
  [[nodiscard]] bool empty() const { return calls_.empty(); }
  [[nodiscard]] std::size_t size() const { return calls_.size(); }
  /// The calls that `worker` has, oldest first.
  std::vector<Call*> held_by(Address worker);
  /// In no order.
  [[nodiscard]] std::vector<const Call*> oldest(std::size_t most) const;

  void send(Call& call, Address worker, std::optional<Incarnation> actor = std::nullopt);
  void forget(Call& call);
  /// These forget the calls too.
  void fail(Call& call, Failure failure);
  void fail_all(const Failure& failure);

  /// Puts a failure in the history that no worker has seen.
  void note_failure(const Call& call, const Failure& failure) const;

  void cancel(const ObjectRef& object, bool force);
  void cancel_children(ObjectId parent, bool force);
  /// Removes a stream's first item, and lets the producer go on.
  ObjectRef take_item(Object& stream);

  void on_death(Address process) { described_.erase(process); }

  void on(Address from, const CallStarted& message);
  void on(Address from, CallDone message);
  void on(Address from, const CallMismatched& message);
  void on(Address from, StreamItem message);
  void on(Address from, const CancelObject& message);

 private:
  void on_inputs(CallId id, const std::shared_ptr<const Failure>& failure);
  Call* find_at(CallId id, Address worker);
  void describe_once(const CallSpec& spec, Address worker);

  CallerEnvironment env_;
  ObjectTable& objects_;
  std::unordered_map<CallId, Call> calls_;
  std::unordered_map<Address, std::unordered_set<const Code*>> described_;  ///< To each worker.
  std::unordered_set<const Code*> described_tasks_;
};

}  // namespace troupe::detail
