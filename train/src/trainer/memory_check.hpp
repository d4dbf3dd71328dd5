#pragma once

#include <troupe/runtime/context.hpp>

#include "engine.hpp"

#include <optional>

namespace troupe::train {

/// Bytes that new processes on this machine could still take, within their control groups' limits.
[[nodiscard]] double available_memory();

/// Throws OutOfMemory, with the estimate and what would help, if the CPU ranks on one machine would need more
/// than `available`. By default they are all there.
void require_memory(const EngineOptions& options, compute::WorldSize world, double available,
                    std::optional<std::size_t> ranks_on_machine = std::nullopt);

/// The same for each machine of a cluster, over whose nodes the ranks are spread.
void require_memory(const EngineOptions& options, compute::WorldSize world, const Context& cluster);

}  // namespace troupe::train
