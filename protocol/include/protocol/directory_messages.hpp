#pragma once

// Creating, finding and ending actors, through the head's actor directory.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "protocol/rpc.hpp"

namespace troupe::detail {

// Actors: between a process and the head.

struct ActorSpec {
  std::string type;
  CodeId constructor;
  JobId job;
  std::string name;
  std::string name_space;
  bool detached = false;
  Demand demand;
  int restarts = 0;
  int concurrency = 1;
  bool shared_worker = false;
};
struct NamedActor {
  ObjectId actor;  ///< Empty if there is none.
  std::string type;
  bool created = false;
};
/// With a name, the head makes the id and answers.
struct DeclareActor {
  using Response = NamedActor;
  Ticket ticket{};
  ObjectId actor;
  ActorSpec spec;
};
struct FindActor {
  using Response = NamedActor;
  Ticket ticket{};
  std::string name;
  std::string name_space;
};
/// Follows DeclareActor once the constructor's arguments are there.
struct LaunchActor {
  ObjectId actor;
  std::vector<SentArgument> arguments;
  std::optional<Failure> failure;
};
struct KillActor {
  using Response = Nothing;
  Ticket ticket{};
  ObjectId actor;
};
struct ReleaseActor {
  ObjectId actor;
};
struct FollowActor {
  ObjectId actor;
  bool follow = true;
};
/// To followers. With a worker, it serves; with neither that nor `dead`, it is being restarted.
struct ActorState {
  Incarnation incarnation;
  Address worker;
  std::optional<Failure> cause;  ///< Of the last incarnation's end.
  bool dead = false;
};

// Actors: between the head and a worker.

/// Precedes a lease's first HostActor. A worker that is not told pauses. See ACTOR-1.
struct PauseWithoutHead {
  bool pauses = true;
};
struct HostActor {
  Incarnation incarnation;
  CodeId constructor;
  std::vector<SentArgument> arguments;
  int concurrency = 1;
};
struct ActorHosted {
  Incarnation incarnation;
  std::optional<Failure> failure;
};
/// Of a restarted actor: once before ActorHosted, and again when it has served its first call. A worker of
/// the first release sends neither. See ACTOR-3.
struct ActorProgress {
  Incarnation incarnation;
  bool has_served = false;
};
struct DropActor {
  ObjectId actor;
};

}  // namespace troupe::detail
