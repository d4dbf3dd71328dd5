#pragma once

#include <troupe/datasets/batch.hpp>
#include <troupe/datasets/block.hpp>
#include <troupe/datasets/options.hpp>
#include <troupe/runtime/future.hpp>

#include <string>
#include <vector>

namespace troupe::datasets::detail {

/// What the executor needs to know of a block, without fetching it.
struct Report {
  std::int64_t rows = 0;
  std::uint64_t bytes = 0;
  std::uint64_t skipped_rows = 0;
  double seconds = 0;
  NodeId node{};
  std::string schema;
  std::string schema_read;  ///< As it came from the file, before any step.
  std::vector<std::string> warnings;

  MSGPACK_DEFINE(rows, bytes, skipped_rows, seconds, node, schema, schema_read, warnings)
};

/// Every task yields two of these for each block: one with the report, then one with the block.
struct Parcel {
  Report report;
  Block block;

  MSGPACK_DEFINE(report, block)
};

/// Which rows of a block are meant, and in what schema.
struct Extent {
  std::int64_t offset = 0;
  std::int64_t rows = 0;
  std::string widened;  ///< Empty for the block's own.

  [[nodiscard]] Batch of(const Parcel& parcel) const;

  MSGPACK_DEFINE(offset, rows, widened)
};

/// Some rows of a block that may lie on any node.
struct Piece {
  Future<Parcel> parcel;
  Extent extent;
  std::uint64_t bytes = 0;
  std::string schema;
  std::optional<NodeId> home;      ///< Where the block was stored. A small one travels with its future.
  std::uint64_t stored_bytes = 0;  ///< Of the whole block.

  /// For a settled block, in the process that owns it.
  [[nodiscard]] static Piece whole(Future<Parcel> parcel, std::int64_t rows, std::uint64_t bytes,
                                   std::string schema);

  [[nodiscard]] std::int64_t rows() const { return extent.rows; }
  [[nodiscard]] Piece slice(std::int64_t offset, std::int64_t count) const;
  [[nodiscard]] Batch load() const { return extent.of(parcel.get()); }

  MSGPACK_DEFINE(parcel, extent, bytes, schema, home, stored_bytes)
};

/// One registered transform, with its arguments.
struct Step {
  std::string label;
  std::string function;
  std::string arguments;
  std::optional<std::int64_t> batch_size;

  MSGPACK_DEFINE(label, function, arguments, batch_size)
};

/// Writes each block as a file in `folder`, and passes on its row count alone.
struct Sink {
  std::string folder;
  WriteOptions options;
  std::string floor;

  MSGPACK_DEFINE(folder, options, floor)
};

/// What a task does to each batch before yielding it.
struct Chain {
  std::vector<Step> steps;
  std::optional<Sink> sink;
  std::uint64_t task = 0;  ///< Within its stage.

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
  Group
};

}  // namespace troupe::datasets::detail

MSGPACK_ADD_ENUM(troupe::datasets::detail::Operator)

namespace troupe::datasets::detail {

/// One stage, with the stages that feed it. Each operator uses only the fields that name it.
struct Plan {
  Operator kind = Operator::Map;
  std::vector<Plan> inputs;
  Chain chain;  ///< Fused into its tasks.

  std::vector<std::string> files;     ///< Read.
  ReadOptions read;                   ///< Read.
  std::string floor;                  ///< Read: the widest schema seen so far.
  bool settled = false;               ///< Read: `floor` is final, and the files' warnings have been given.
  std::uint64_t number = 0;           ///< Range and Limit: rows. Repartition: blocks. Shuffle: the seed.
  std::int64_t block_rows = 0;        ///< Range.
  std::vector<Piece> pieces;          ///< Blocks.
  PoolOptions pool;                   ///< Pool.
  std::vector<SortKey> keys;          ///< Sort and Group.
  std::vector<Aggregate> aggregates;  ///< Group.

  /// This plan, or a map on it, such that more can be added to its chain.
  [[nodiscard]] Plan fusable() const;
  [[nodiscard]] std::string name() const;

  MSGPACK_DEFINE(kind, inputs, chain, files, read, floor, settled, number, block_rows, pieces, pool, keys,
                 aggregates)
};

}  // namespace troupe::datasets::detail
