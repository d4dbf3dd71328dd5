#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace troupe {

/// A node of a cluster. The head's node is 1, and an id is never used twice.
enum class NodeId : std::uint32_t {};

/// The id in decimal.
[[nodiscard]] inline std::string to_string(NodeId id) {
  return std::to_string(static_cast<std::uint32_t>(id));
}

using Duration = std::chrono::nanoseconds;

}  // namespace troupe
