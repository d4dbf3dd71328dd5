#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace troupe::train {

/// How the items of a batch are divided among the data ranks, and then into passes (micro-batches). An item
/// is a sequence, or several that must stay together.
struct BatchPartition {
  std::vector<std::size_t> shares;  ///< For each data rank, its items of a full batch.
  std::size_t micro_batch = 0;      ///< The most items in a pass; 0 for no limit.
  /// With packing, ranks and passes are filled by tokens: a pass holds `micro_batch` times this many, in any
  /// number of items. 0 for no packing.
  std::size_t packed_tokens = 0;

  /// What a pass of one rank can hold, if no item has more than `longest` tokens.
  [[nodiscard]] std::size_t most_items(std::size_t rank) const;
  [[nodiscard]] std::size_t most_tokens(std::size_t rank, std::size_t longest) const;
};

/// For each pass, the positions of its items in the batch.
using Passes = std::vector<std::vector<std::size_t>>;

/// One rank's passes over a batch whose items have these numbers of tokens. A batch may have more or fewer
/// items than the shares add up to.
///
/// DEAL-1 (each once): every item is in exactly one pass of one rank.
/// DEAL-2 (in step): all ranks make equally many passes, empty if need be, and at least one.
/// DEAL-3 (within bounds): no pass is larger than `most_items` and `most_tokens` say.
[[nodiscard]] Passes plan_passes(const BatchPartition& partition, std::span<const std::size_t> lengths,
                                 std::size_t rank);

}  // namespace troupe::train
