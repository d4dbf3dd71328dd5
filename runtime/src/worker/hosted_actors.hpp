#pragma once

#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "worker/hosted_actor.hpp"

namespace troupe::detail {

/// A worker's actors: their mailboxes, their timers, and their lifecycle. The Executor runs the
/// calls that this admits. Needs the lock.
class HostedActors {
 public:
  /// Admitted calls go to `ready`, from which the Executor moves them to `started`.
  HostedActors(WorkerState& worker, Executions& ready, Executions& started)
      : worker_{worker}, core_{worker.core}, ready_{ready}, started_{started} {}

  [[nodiscard]] bool empty() const { return actors_.empty(); }
  [[nodiscard]] bool any_has_work_at_stop() const;
  [[nodiscard]] std::unordered_map<ObjectId, HostedActor>& all() { return actors_; }

  void accept(Address from, const Code& method, RunCall&& call, std::vector<Input>&& inputs);
  /// Reports or answers a call that has run. If `stores_state` is false, the worker is about to end.
  void finish(Execution& call, bool stores_state);
  /// One of its admitted calls is gone.
  void on_call_ended(HostedActor& actor);
  void drop_all();

  /// Returns the name of an actor that has taken too long to stop, if one has.
  std::optional<std::string> on_time();
  void on_death(Address process);

  void on(Address from, SetUpActor message);
  void on(Address from, HostActor message);
  void on(Address from, const StopActor& message);
  void on(Address from, const DropActor& message);
  void on(Address from, const StateCommitted& message);
  void on(Address from, const SettledCalls& message);

 private:
  using Stage = HostedActor::Stage;

  HostedActor* find(ObjectId actor);
  HostedActor* find(Incarnation incarnation);
  void set_up(HostedActor& actor, SetUpActor setup);
  void note_caller(HostedActor& actor, Address caller);
  void finish_start(HostedActor& actor, const Execution& constructor);
  void store(HostedActor& actor, Execution& call);
  void report_progress(const HostedActor& actor);
  void warn(HostedActor& actor, std::string text);
  Execution& add_own_call(Executions& list, HostedActor& actor, const Code& code, Execution::Purpose purpose,
                          std::vector<Input> inputs = {});
  void fire(TimerId id);

  void advance(HostedActor& actor);
  void cancel_running_calls(const HostedActor& actor);
  void roll_back(HostedActor& actor, const std::string& cause);
  void begin_stopping(HostedActor& actor);
  void refuse_to_stop(HostedActor& actor, Failure why);
  void leave(HostedActor& actor);
  void set_deadline(const HostedActor& actor, Duration time);
  void erase(const HostedActor& actor);

  WorkerState& worker_;
  Core& core_;
  Executions& ready_;
  Executions& started_;
  std::unordered_map<ObjectId, HostedActor> actors_;
  std::optional<SetUpActor> next_setup_;
  std::map<ObjectId, Time> stop_deadlines_;
};

}  // namespace troupe::detail
