#pragma once

// The questions behind <troupe/actors/cluster_state.hpp>.

#include <troupe/actors/cluster_state.hpp>

#include <string>

#include "protocol/address.hpp"

namespace troupe::detail {

/// The fields of ActorInfo that every release has.
struct ListedActor {
  std::string id;
  std::string type;
  std::string name;
  std::string name_space;
  ActorInfo::State state = ActorInfo::State::Pending;
  NodeId node{};
  bool detached = false;
  std::uint32_t restarts = 0;
};
struct ListActors {
  using Answer = std::vector<ListedActor>;
  Ticket ticket{};
};
struct ListActorDetails {
  using Answer = std::vector<ActorInfo>;
  Ticket ticket{};
  bool dead = false;  ///< In place of the others.
};
struct ListTasks {
  using Answer = std::vector<TaskInfo>;
  Ticket ticket{};
};
struct ListObjects {
  using Answer = std::vector<ObjectInfo>;
  Ticket ticket{};
};
struct ListAllocations {
  using Answer = Allocations;
  Ticket ticket{};
};

}  // namespace troupe::detail
