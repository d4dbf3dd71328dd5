#pragma once

#include <troupe/train/config.hpp>

#include <cstddef>
#include <vector>

/// Both take a `run.tensor_split` that is empty, or has an entry above 0.
namespace troupe::train {

/// For each rank, its entry of `run.tensor_split`, which is also its GPU. Empty if there is no split.
[[nodiscard]] std::vector<std::size_t> split_entries(const RunConfig& run);

/// For each data rank, how many sequences of a batch it takes. Without a split they are as equal as can be.
[[nodiscard]] std::vector<std::size_t> batch_shares(const RunConfig& run);

}  // namespace troupe::train
