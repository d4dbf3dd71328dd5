#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "caller/call_table.hpp"
#include "caller/caller_environment.hpp"
#include "caller/object_table.hpp"

namespace troupe::detail {

/// Sends method calls to actors, and tracks which worker each actor is in.
///
/// ACTOR-2 (in order): one process's calls reach an actor in the order made, also across a restart.
/// ACTOR-4 (no call lost): when an actor stops cleanly, the calls that it has not started go to its next
/// incarnation, and spend no retry.
class ActorSubmitter final : public Submitter {
 public:
  ActorSubmitter(CallerEnvironment env, ObjectTable& objects, CallTable& calls)
      : env_{env}, objects_{objects}, calls_{calls} {}

  /// For a declared actor: sends the constructor's arguments to the head once they are there, and keeps
  /// them, and the placement group, for as long as the actor may need them.
  void launch(const ObjectRef& token, std::vector<Input> inputs, ObjectRef group, bool restartable);
  /// Before `launch`.
  void limit_memory(ObjectId actor, std::uint64_t bytes);
  void submit(CallSpec spec, const ObjectRef& result, ObjectId parent);
  /// A new object that settles with the cause of the actor's death.
  ObjectRef death_of(const ObjectRef& token);
  /// A new object that settles with a Restart once the incarnation `first`, or a later one, is serving.
  /// Incarnations count from 0.
  ObjectRef incarnation_of(const ObjectRef& token, std::uint64_t first);
  /// A handle to an actor that runs in this process.
  ObjectRef handle_to(ObjectId actor);
  /// What a call that is ready, and has not been sent, waits for.
  WaitTarget obstacle_to(const Call& call);
  /// From now on this process follows the actor.
  bool is_known_dead(const ObjectRef& token) { return channel_of(token).death.has_value(); }

  /// Adds the number of calls that this process holds back from each actor.
  void count_unsent(std::vector<ActorLoad>& loads) const;

  /// Whether an actor still relies on this process for its constructor's arguments or its group.
  [[nodiscard]] bool keeps_arguments() const;

  void on_ready(Call& call) override;
  void on_ended(const Call& call) override;
  void on_last_handle(ObjectId actor);
  void on_death(Address process);
  void run_deferred();
  void fail_all(const Failure& failure);

  void on(Address from, const ActorState& message);
  void on(Address from, const ActorOutOfMemory& message);
  void on(Address from, const ActorMoving& message);
  void on(Address from, const ActorLeft& message);
  void on(Address from, const ActorConcurrency& message);
  void on(Address from, const AskSettledCalls& message);

 private:
  struct RestartWatcher {
    std::uint64_t first = 0;
    ObjectRef object;
  };

  struct Channel {
    Incarnation incarnation;
    std::weak_ptr<Object> token;
    Address worker;  ///< Empty while the actor starts.
    std::optional<Failure> death;
    std::vector<CallId> queue;  ///< From `sent` on. May hold ids of calls that have ended.
    std::size_t sent = 0;
    int unfinished = 0;
    int concurrency = 0;  ///< If the actor has told it.
    std::vector<ObjectRef> death_watchers;
    std::vector<RestartWatcher> restart_watchers;
    std::string restart_cause;
    std::vector<Input> inputs;
    ObjectRef group;
    bool restartable = false;
    bool out_of_memory = false;  ///< The memory monitor has stopped `worker`.
    bool dirty = false;
  };

  Channel& channel_of(const ObjectRef& token);
  void touch(Channel& channel);
  void serve(Channel& channel);
  void tell_watchers(Channel& channel);
  /// Null unless this process sends its calls to that incarnation of the actor.
  Channel* channel_to(Incarnation incarnation);
  /// Requeues or fails the calls that were sent to the actor's worker. A null `crash` means a clean stop, in
  /// which none of them has started.
  void take_back_calls(Channel& channel, const ActorState* crash);
  void on_clean_stop(Channel& channel);
  void apply_held_states(ObjectId actor);

  CallerEnvironment env_;
  ObjectTable& objects_;
  CallTable& calls_;
  std::unordered_map<ObjectId, Channel> channels_;
  std::vector<ObjectId> dirty_;
  /// For each actor whose ActorLeft is awaited, what the head has said of it since.
  std::map<ObjectId, std::vector<ActorState>> held_states_;
  /// Incarnations that have stopped cleanly. The head may still send their address to a new channel.
  std::deque<Incarnation> departures_;
};

}  // namespace troupe::detail
