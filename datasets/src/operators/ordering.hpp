#pragma once

#include <troupe/datasets/options.hpp>

#include "operators/keys.hpp"

namespace troupe::datasets::detail {

/// The rows of `keys` in order. Equal ones keep theirs, and nulls come last. `order` has the direction of
/// each column, and any further column ascends.
[[nodiscard]] RowList sorted_rows(const Batch& keys, const std::vector<SortKey>& order);

/// For each row, how many of the sorted `bounds` come before it.
[[nodiscard]] std::vector<std::uint32_t> ranks_among(const Batch& keys, const Batch& bounds,
                                                     const std::vector<SortKey>& order);

}  // namespace troupe::datasets::detail
