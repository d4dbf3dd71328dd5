#pragma once

#include <troupe/runtime/context.hpp>

#include "trainer/model_plan.hpp"

#include <span>

namespace troupe::train {

/// Bytes that new processes on this machine could still take, within their control groups' limits.
[[nodiscard]] double available_memory();

/// The memory that some ranks of each model share.
struct MemoryBudget {
  enum class Kind : std::uint8_t {
    Machine,  ///< Of CPU ranks.
    Gpu,
    Host,  ///< What GPU ranks pin.
  };

  double available = 0;
  std::size_t ranks = 1;
  Kind kind = Kind::Machine;
};

/// Throws OutOfMemory, with the estimate and what would help, if the models would not fit there together.
void require_memory(std::span<const ModelPlan> models, const MemoryBudget& budget);

/// The same for each machine of a cluster, over whose nodes the ranks are spread, and for this machine's
/// GPUs.
void require_memory(std::span<const ModelPlan> models, const Context& cluster);

}  // namespace troupe::train
