#pragma once

// The tasks of operators that move rows between blocks. A scatter task cuts a group of input blocks into a
// block for each partition, and a gather task joins one partition's blocks.

#include "execution/tasks.hpp"
#include "operators/join.hpp"

namespace troupe::datasets::detail {

/// A distinct gives each row its place in the input, in this column, so that a sort can bring the order back.
inline constexpr const char* row_number_column = "(row number)";

struct Exchange {
  Operator kind = Operator::Repartition;
  std::uint64_t partitions = 1;
  std::uint64_t seed = 0;
  std::vector<SortKey> keys;
  std::vector<Aggregate> aggregates;
  std::string key_types;      ///< Packed, for a join.
  bool in_one_block = false;  ///< Each partition stays whole.
  /// A scatter task stores its blocks as one object, which saves most of the messages. That suits only the
  /// memory of one node: from another node or from disk, a task would get far more than the block it reads.
  bool stores_together = false;

  MSGPACK_DEFINE(kind, partitions, seed, keys, aggregates, key_types, in_one_block, stores_together)
};

/// Some consecutive input blocks.
struct InputGroup {
  std::vector<BlockRef> refs;
  std::int64_t first_row = 0;

  MSGPACK_DEFINE(refs, first_row)
};

/// The keys of one row in about every `stride` bytes.
void sample_task(Context& context, Yield<TaskOutput>& yield, const Exchange& exchange,
                 const InputGroup& group, std::uint64_t stride);
/// The keys that divide the samples into equal partitions.
[[nodiscard]] Batch choose_bounds(const Exchange& exchange, const Batch& samples);
/// Yields a block for each partition, in order. Only a sort and a group_by have `bounds`.
void scatter_task(Context& context, Yield<TaskOutput>& yield, const Exchange& exchange,
                  const InputGroup& group, const std::optional<Block>& bounds);
void gather_task(Context& context, Yield<TaskOutput>& yield, const Chain& chain, const Exchange& exchange,
                 const std::vector<BlockRef>& refs);

struct JoinJob {
  Side probe_side = Side::Left;
  std::vector<BlockRef> probe;
  std::vector<BlockRef> build;
  std::uint64_t run_bytes = 0;  ///< About how much of the build side is held at a time.

  MSGPACK_DEFINE(probe_side, probe, build, run_bytes)
};

void join_task(Context& context, Yield<TaskOutput>& yield, const Chain& chain, const JoinOptions& options,
               const JoinJob& job);

}  // namespace troupe::datasets::detail
