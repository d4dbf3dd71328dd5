#pragma once

#include <cstdint>
#include <optional>

#include "caller/call.hpp"

namespace troupe::detail {

struct DataPlace {
  NodeId node{};
  std::optional<std::uint32_t> gpu;
};

/// Finds the node that holds most of a task's argument bytes, and the GPU there that holds most. A tie goes
/// to the lowest id. Returns nothing if no argument is in an object store.
std::optional<DataPlace> data_place_of(const CallSpec& spec);

}  // namespace troupe::detail
