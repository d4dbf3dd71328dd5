#pragma once

#include "engine/token_batch.hpp"

namespace troupe::train {

/// Sequences that begin alike, as a prompt's answers do, have the same activations for as long as their
/// tokens agree. This lists each such row of a pass once.
struct DistinctRows {
  explicit DistinctRows(const TokenBatch& batch);

  std::vector<std::int32_t> firsts;  ///< For each distinct row, the first row of the batch that has it.
  std::vector<std::int32_t> of_row;  ///< For each row of the batch, its distinct row.

  /// Shrinks `values` from one entry for each row of the batch to one for each distinct row.
  void keep_firsts(std::vector<std::int32_t>& values) const;
};

}  // namespace troupe::train
