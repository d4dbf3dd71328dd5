#pragma once

#include "engine.hpp"

namespace troupe::train {

/// Bytes that new processes on this machine could still take, within their control group's limit.
[[nodiscard]] double available_memory();

/// Throws OutOfMemory, with the estimate and what would help, if CPU ranks would need more than `available`.
void require_memory(const EngineOptions& options, compute::WorldSize world, double available);

}  // namespace troupe::train
