#pragma once

#include <troupe/datasets/batch.hpp>
#include <troupe/datasets/block.hpp>
#include <troupe/datasets/functions.hpp>
#include <troupe/datasets/options.hpp>
#include <troupe/runtime/detail/spelling.hpp>
#include <troupe/runtime/future.hpp>

#include "formats/type_notes.hpp"
#include "outgoing_block.hpp"
#include "output/sink.hpp"

#include <string>
#include <vector>

namespace troupe::datasets::detail {

struct BlockSize {
  std::int64_t rows = 0;
  std::uint64_t bytes = 0;

  MSGPACK_DEFINE(rows, bytes)
};

/// What the executor needs to know of a block, without fetching it.
struct BlockMetadata {
  std::int64_t rows = 0;
  std::uint64_t bytes = 0;
  std::uint64_t skipped_rows = 0;
  double seconds = 0;
  NodeId node{};
  std::string schema;
  std::string schema_read;  ///< As it came from the file, before any step.
  std::set<std::string> warnings;
  std::vector<TypeNote> notes;
  BlockNumber number;
  std::uint64_t files = 0;       ///< That a sink has written for it.
  std::vector<BlockSize> sizes;  ///< Of each block, if several are stored together.

  MSGPACK_DEFINE(rows, bytes, skipped_rows, seconds, node, schema, schema_read, warnings, notes, number,
                 files, sizes)
};

/// Every task yields two of these for each block: one with the metadata, then one with the block.
struct TaskOutput {
  BlockMetadata metadata;
  std::vector<OutgoingBlock> blocks;  ///< Only a scatter task stores more than one together.

  MSGPACK_DEFINE(metadata, blocks)
};

/// Which rows of a block are meant, and in what schema.
struct RowRange {
  std::int64_t offset = 0;
  std::int64_t rows = 0;
  std::string widened;    ///< Empty for the block's own.
  std::size_t block = 0;  ///< Among those that are stored together.

  [[nodiscard]] Batch of(const TaskOutput& output) const;

  MSGPACK_DEFINE(offset, rows, widened, block)
};

/// Some rows of a block that may lie on any node.
struct BlockRef {
  Future<TaskOutput> output;
  RowRange range;
  std::uint64_t bytes = 0;
  std::string schema;
  std::optional<NodeId> home;      ///< Where the block was stored. A small one travels with its future.
  std::uint64_t stored_bytes = 0;  ///< Of the whole block.
  BlockNumber number;
  std::uint64_t files = 0;  ///< That a sink has written for it.
  bool on_disk = false;     ///< It is past the budget, so a node that reads it keeps no copy in memory.

  /// For a settled block, in the process that owns it.
  [[nodiscard]] static BlockRef whole(Future<TaskOutput> output, std::int64_t rows, std::uint64_t bytes,
                                      std::string schema);

  [[nodiscard]] std::int64_t rows() const { return range.rows; }
  [[nodiscard]] BlockRef slice(std::int64_t offset, std::int64_t count) const;
  [[nodiscard]] Batch load() const;

  MSGPACK_DEFINE(output, range, bytes, schema, home, stored_bytes, number, files, on_disk)
};

/// As one batch. There is at least one block.
[[nodiscard]] Batch load_all(std::span<const BlockRef> refs);

/// What a built-in step does with columns.
struct StepColumns {
  std::vector<std::string> used;
  std::vector<std::string> made;
  bool drops_others = false;

  MSGPACK_DEFINE(used, made, drops_others)
};

/// One registered transform, with its arguments.
struct Step {
  std::string label;
  std::string function;
  std::string arguments;
  std::optional<std::int64_t> batch_size;
  std::optional<StepColumns> columns;  ///< Unknown for a user's function.
  std::string filter;                  ///< The packed expression, if the step is a filter by one.

  MSGPACK_DEFINE(label, function, arguments, batch_size, columns, filter)
};

template <auto Function>
[[nodiscard]] std::string built_in_name() {
  return "troupe.datasets." + std::string{troupe::detail::name_of<Function>};
}

template <auto Function, class... Given>
[[nodiscard]] Step built_in_step(std::string label, std::optional<StepColumns> columns,
                                 const Given&... arguments) {
  return {.label = std::move(label),
          .function = built_in_name<Function>(),
          .arguments = pack_arguments(std::tie(arguments...)),
          .columns = std::move(columns)};
}

/// What a task does to each batch before yielding it.
struct Chain {
  std::vector<Step> steps;
  std::optional<Sink> sink;
  std::uint64_t task = 0;  ///< Within its stage. In a plan, the one that the stage starts with.

  MSGPACK_DEFINE(steps, sink, task)
};

enum class Operator : std::uint8_t {
  Read,
  Range,
  Blocks,
  Map,
  Pool,
  Limit,
  Union,
  Repartition,
  Shuffle,
  Sort,
  Group,
  Distinct,
  Join,
  Sample,
};

}  // namespace troupe::datasets::detail

MSGPACK_ADD_ENUM(troupe::datasets::detail::Operator)

namespace troupe::datasets::detail {

/// One stage, with the stages that feed it. Each operator uses only the fields that name it.
struct Plan {
  Operator kind = Operator::Map;
  std::vector<Plan> inputs;
  Chain chain;  ///< Fused into its tasks.

  std::vector<std::string> files;  ///< Read.
  ReadOptions read;                ///< Read.
  std::string min_schema;          ///< Read: the widest schema seen so far.
  bool settled = false;            ///< Read: `min_schema` is final, and the files' warnings have been given.
  /// Range and Limit: rows. Repartition: blocks. Shuffle and Sample: the seed. Sort: the least bytes of a
  /// block.
  std::uint64_t number = 0;
  std::int64_t block_rows = 0;        ///< Range.
  std::vector<BlockRef> refs;         ///< Blocks.
  PoolOptions pool;                   ///< Pool.
  std::vector<SortKey> keys;          ///< Sort, Group and Distinct.
  std::vector<Aggregate> aggregates;  ///< Group.
  JoinOptions join;                   ///< Join.
  std::pair<double, double> share;    ///< Sample: the draws that are kept.
  bool ignores_epoch = false;         ///< Shuffle.
  std::vector<std::string> filters;   ///< Read: packed conditions by which it may leave rows unread.

  /// This plan, or a map on it, such that more can be added to its chain.
  [[nodiscard]] Plan fusable() const;
  [[nodiscard]] std::string name() const;
  /// Whether each block of the input gives one task, and one block.
  [[nodiscard]] bool is_one_to_one() const { return kind == Operator::Map || kind == Operator::Pool; }
  /// Whether all its blocks have the same types once its read is settled.
  [[nodiscard]] bool keeps_types_of_read() const;

  MSGPACK_DEFINE(kind, inputs, chain, files, read, min_schema, settled, number, block_rows, refs, pool, keys,
                 aggregates, join, share, ignores_epoch, filters)
};

[[nodiscard]] std::vector<SortKey> ascending(const std::vector<std::string>& columns);
[[nodiscard]] std::vector<std::string> columns_of_keys(const std::vector<SortKey>& keys);
/// Throws InvalidArgument, naming the verb, unless there is a column and none comes twice.
void require_distinct(std::string_view verb, const std::vector<std::string>& columns);

}  // namespace troupe::datasets::detail
