#pragma once

// The tasks of operators that move rows between blocks. A scatter task cuts a group of input blocks into a
// piece for each partition, and a gather task joins one partition's pieces.

#include "execution/tasks.hpp"

namespace troupe::datasets::detail {

struct Exchange {
  Operator kind = Operator::Repartition;
  std::uint64_t partitions = 1;
  std::uint64_t seed = 0;
  std::vector<SortKey> keys;
  std::vector<Aggregate> aggregates;

  MSGPACK_DEFINE(kind, partitions, seed, keys, aggregates)
};

/// Some consecutive input blocks.
struct InputGroup {
  std::vector<Piece> pieces;
  std::int64_t first_row = 0;

  MSGPACK_DEFINE(pieces, first_row)
};

/// The keys of one row in about every `stride` bytes.
void sample_task(Context& context, Yield<Parcel>& yield, const Exchange& exchange, const InputGroup& group,
                 std::uint64_t stride);
/// The keys that divide the samples into equal partitions.
[[nodiscard]] Batch choose_bounds(const Exchange& exchange, const Batch& samples);
/// Yields a block for each partition, in order. A shuffle has no `bounds`.
void scatter_task(Context& context, Yield<Parcel>& yield, const Exchange& exchange, const InputGroup& group,
                  const std::optional<Block>& bounds);
void gather_task(Context& context, Yield<Parcel>& yield, const Chain& chain, const Exchange& exchange,
                 const std::vector<Piece>& pieces);

}  // namespace troupe::datasets::detail
