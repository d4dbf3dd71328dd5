#pragma once

// The questions behind <troupe/actors/cluster_state.hpp>.

#include <troupe/actors/cluster_state.hpp>

#include <string>

#include "protocol/address.hpp"

namespace troupe::detail {

template <class Tag>
std::string to_string(Minted<Tag> id) {
  return troupe::to_string(id.owner.node) + "." + std::to_string(static_cast<std::uint32_t>(id.owner.slot)) +
         "." + std::to_string(id.serial);
}

struct ListActors {
  using Answer = std::vector<ActorInfo>;
  Ticket ticket{};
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
