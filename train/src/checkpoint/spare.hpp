#pragma once

// Finite weights can still give a loss that is not. So a run that keeps one checkpoint holds the one before
// it as a spare, until a step from the newest has gone well or the run has taken its last.

#include <troupe/train/checkpoint.hpp>

#include <algorithm>

namespace troupe::train {

/// How many checkpoints a save keeps, in a run that is to keep `keep`.
[[nodiscard]] inline std::size_t with_spare(std::size_t keep) { return std::max<std::size_t>(keep, 2); }

[[nodiscard]] bool has_any_before(const Checkpoints& checkpoints, std::uint64_t step);

/// Removes the checkpoints of earlier steps. One process calls it; others may be saving a later step.
void discard_before(const Checkpoints& checkpoints, std::uint64_t step);

}  // namespace troupe::train
