#pragma once

#include <troupe/datasets/options.hpp>

#include "operators/keys.hpp"

#include <optional>

namespace troupe::datasets::detail {

/// The rows of `keys` in order. Equal ones keep theirs, and nulls come last. `order` has the direction of
/// each column, and any further column ascends.
[[nodiscard]] RowList sorted_rows(const Batch& keys, const std::vector<SortKey>& order);

struct SortedRows {
  RowList rows;
  std::vector<std::uint8_t> repeats;  ///< For each of `rows`, 1 if it has the keys of the one before.
};

/// As `sorted_rows`, if each key is text or one of the common numbers and times. Nothing otherwise.
[[nodiscard]] std::optional<SortedRows> sorted_by_codes(const Batch& keys, const std::vector<SortKey>& order);

/// For each row, how many of the sorted `bounds` come before it.
[[nodiscard]] std::vector<std::uint32_t> ranks_among(const Batch& keys, const Batch& bounds,
                                                     const std::vector<SortKey>& order);

}  // namespace troupe::datasets::detail
