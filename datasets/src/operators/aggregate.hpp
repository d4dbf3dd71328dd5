#pragma once

// A group_by reduces each block to partial results, and merges those once equal keys have met.

#include <troupe/datasets/batch.hpp>
#include <troupe/datasets/options.hpp>

namespace troupe::datasets::detail {

[[nodiscard]] std::string result_name(const Aggregate& aggregate);

/// The keys, then the columns from which each aggregate can be merged. A median or a count of distinct values
/// needs the values themselves, so a key has a row for each.
Batch aggregate_partly(const Batch& batch, const std::vector<SortKey>& keys,
                       const std::vector<Aggregate>& aggregates);
/// A row for each key, in the order of the keys.
Batch merge_aggregates(const Batch& partial, const std::vector<SortKey>& keys,
                       const std::vector<Aggregate>& aggregates);

}  // namespace troupe::datasets::detail
