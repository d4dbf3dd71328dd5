#pragma once

#include <troupe/train/checkpoint.hpp>

namespace troupe::train {

/// Whether there is a complete checkpoint of an earlier step.
[[nodiscard]] bool has_any_before(const Checkpoints& checkpoints, std::uint64_t step);

/// Of the checkpoints up to `step`, removes all but the newest `keep` that are complete, and that of `also`.
/// One process calls it; others may be saving a later step.
void keep_newest_up_to(const Checkpoints& checkpoints, std::uint64_t step, std::size_t keep,
                       std::optional<std::uint64_t> also = std::nullopt);

}  // namespace troupe::train
