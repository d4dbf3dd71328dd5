#pragma once

// A group_by reduces each block to partial results, and merges those once equal keys have met.

#include <troupe/datasets/batch.hpp>
#include <troupe/datasets/options.hpp>

namespace troupe::datasets::detail {

[[nodiscard]] std::string result_name(const Aggregate& aggregate);

/// The keys, then a column for each aggregate, and two for a mean.
Batch aggregate_partly(const Batch& batch, const std::vector<SortKey>& keys,
                       const std::vector<Aggregate>& aggregates);
Batch merge_aggregates(const Batch& partial, const std::vector<SortKey>& keys,
                       const std::vector<Aggregate>& aggregates);

/// A key column, with any dictionary undone so that it compares across blocks.
[[nodiscard]] Column key_column(const Batch& batch, const std::string& name);

}  // namespace troupe::datasets::detail
