#pragma once

// The requests behind <troupe/actors/cluster_state.hpp>.

#include <troupe/actors/cluster_state.hpp>

#include <algorithm>
#include <sstream>
#include <string>

#include "protocol/address.hpp"

namespace troupe::detail {

/// The inverse of `to_string`. Other text gives another id.
[[nodiscard]] inline ObjectId parse_id(std::string_view text) {
  std::uint32_t node = 0;
  std::uint32_t slot = 0;
  std::uint64_t serial = 0;
  char dot = 0;
  std::istringstream{std::string{text}} >> node >> dot >> slot >> dot >> serial;
  return {{NodeId{node}, Slot{slot}}, serial};
}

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
  using Response = std::vector<ListedActor>;
  Ticket ticket{};
};
struct ListActorDetails {
  using Response = std::vector<ActorInfo>;
  Ticket ticket{};
  bool dead = false;  ///< In place of the others.
};
struct ListTasks {
  using Response = std::vector<TaskInfo>;
  Ticket ticket{};
};
struct ListObjects {
  using Response = std::vector<ObjectInfo>;
  Ticket ticket{};
};
/// Whether a store's listing has, or may have had cut off, a block that is no copy of another node's.
[[nodiscard]] inline bool may_hold_originals(const ListObjects::Response& objects) {
  return objects.size() == longest_listing || !std::ranges::all_of(objects, &ObjectInfo::copy);
}
struct ListAllocations {
  using Response = Allocations;
  Ticket ticket{};
};

}  // namespace troupe::detail
