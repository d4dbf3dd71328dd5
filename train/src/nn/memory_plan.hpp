#pragma once

#include "nn/schedule.hpp"

namespace troupe::train::nn {

/// Which buffer each tensor of a schedule lies in.
///
/// PLAN-1 (no overlap): two tensors share a buffer only if the last step that uses one comes before the first
/// that uses the other. What the host feeds or reads shares with nothing.
struct MemoryPlan {
  std::vector<std::size_t> buffer_bytes;
  std::vector<std::size_t> buffer_of;  ///< By tensor.
};

[[nodiscard]] MemoryPlan plan_memory(const Graph& graph, const Schedule& schedule);

}  // namespace troupe::train::nn
