#pragma once

// Grouping within a task. Arrow's kernels reduce the values. The groups are found here for the kinds of key
// where that is much faster than Acero's hash table, and by Acero for the rest.

#include "operators/acero.hpp"

namespace troupe::datasets::detail {

/// A row for each distinct key: its key columns, and then a column for each reduction.
[[nodiscard]] std::vector<Column> reduce_by_key(const std::vector<Column>& keys,
                                                const std::vector<Reduction>& reductions);
/// The same rows, sorted by their keys.
[[nodiscard]] std::vector<Column> reduce_in_key_order(const std::vector<Column>& keys,
                                                      const std::vector<Reduction>& reductions);

/// The first row of each distinct key, in order. Nulls are equal to each other.
[[nodiscard]] RowList first_rows_of_keys(const Batch& keys);

}  // namespace troupe::datasets::detail
