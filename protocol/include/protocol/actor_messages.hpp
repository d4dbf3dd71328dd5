#pragma once

// An actor's lifecycle beyond starting and crashing: its set-up, graceful stops, migration and logs. An
// earlier release ignores all of these.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "protocol/directory_messages.hpp"
#include "protocol/job_messages.hpp"

namespace troupe::detail {

struct ActorName {
  std::string name_space;
  std::string name;

  auto operator<=>(const ActorName&) const = default;
};

/// Such as "shop/till".
inline std::string to_string(const ActorName& actor) {
  return actor.name_space.empty() ? actor.name : actor.name_space + "/" + actor.name;
}

/// For the end of a message about a name that was not found.
inline std::string namespace_hint(const ActorName& actor) {
  return actor.name_space.empty() ? ". If it has a namespace, give that separately" : "";
}

/// Answered at once by a head that knows the messages in this file, and those of topics and durable state.
struct AskActorServices {
  using Response = Nothing;
  Ticket ticket{};
};

// Between a process and the head.

/// Options that were added after the first release. An ActorSpec's encoding cannot change, so they are sent
/// apart.
struct ActorExtras {
  std::string build;  ///< Of the program that has spawned it.
  std::string constructor_schema;
  bool durable = false;
  std::optional<Duration> snapshot_every;
};
/// Adds options to the next DeclareActor from the same sender.
struct DescribeActor {
  ActorExtras extras;
  bool shares = false;  ///< If the name is taken, the sender uses that actor.
};
/// Answered once the new build serves. The answer is empty if no actor has the name.
struct UpgradeActor {
  using Response = NamedActor;
  Ticket ticket{};
  ActorSpec spec;
  ActorExtras extras;
  std::vector<SentArgument> arguments;
  std::uint64_t memory_limit = 0;
};
/// From the program that runs the head, before its EndJob. That is then answered once all actors have
/// stopped.
struct ClusterEnding {};
/// To a follower, before the ActorState that ends an incarnation: that incarnation has stopped cleanly.
struct ActorMoving {
  Incarnation incarnation;
  bool has_seen_calls = false;  ///< From this follower. If so, an ActorLeft follows the last answer.
};

struct ListActorDetails;  // Defined with the system actors.

// Between the head and a worker.

/// Precedes HostActor, for an actor that has a name, restarts or a schema.
struct SetUpActor {
  Incarnation incarnation;
  ActorName name;
  ActorExtras extras;
  std::optional<std::string> restart_cause;
  std::optional<ActorName> log;  ///< For a detached actor.
};
/// The answer to SetUpActor, before ActorHosted.
struct ActorSetUp {
  Incarnation incarnation;
  bool has_work_at_stop = false;  ///< A hook, or a last snapshot.
};
/// Asks an actor to finish its running calls and stop, so that its next incarnation can begin. If those calls
/// still run when a second StopActor comes, the actor answers StopRefused at once.
struct StopActor {
  Incarnation incarnation;
  bool cancels_calls = false;
};
/// Also sent unasked, by an actor whose state could not be stored.
struct ActorStopped {
  Incarnation incarnation;
  std::vector<Address> callers;  ///< Each has been sent an ActorLeft.
  std::optional<std::string> own_cause;
};
/// The actor goes on serving.
struct StopRefused {
  Incarnation incarnation;
  Failure why;
};

// Between a worker and a caller.

/// The calls that this incarnation has not answered have not started, and never will.
struct ActorLeft {
  Incarnation incarnation;
};
/// From an actor that can have many calls under way: a caller may send that many beyond its usual limit.
struct ActorConcurrency {
  Incarnation incarnation;
  int concurrency = 1;
};
/// Precedes a caller's first call of a function whose types have fields or enumerators.
struct DescribeCode {
  CodeId code;
  std::string schema;
  std::string signature;
  std::string build;
  std::string program;
  Address warns;  ///< The driver to tell of fields that cannot be compared, if any.
};

// Logs of detached actors.

/// From the head to a worker's node, which then copies the worker's output to that log.
struct NameWorkerLog {
  Address worker;
  ActorName log;
};
struct AppendActorLog {
  using Response = Nothing;
  Ticket ticket{};  ///< None if no answer is wanted.
  ActorName log;
  Log lines;                  ///< Its `worker`, if there is one, gets a LogPrinted.
  bool is_only_copy = false;  ///< No program has been sent these lines.
};
struct ReadActorLog {
  using Response = std::string;
  Ticket ticket{};
  ActorName log;
};

}  // namespace troupe::detail
