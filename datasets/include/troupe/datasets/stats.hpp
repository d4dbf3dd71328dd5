#pragma once

#include <troupe/runtime/array.hpp>

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace troupe::datasets {

/// What one stage did. Operators that are fused are one stage.
struct StageStats {
  std::string name;
  double seconds = 0;  ///< Spent making its blocks, summed over its tasks.
  std::uint64_t rows = 0;
  std::uint64_t bytes = 0;
  /// The bytes of its input that were fetched from another node's object store.
  std::uint64_t moved_bytes = 0;
  std::uint64_t skipped_rows = 0;          ///< Bad rows, under `ReadOptions::skip_bad_rows`.
  std::map<NodeId, std::uint64_t> blocks;  ///< How many each node made.

  MSGPACK_DEFINE(name, seconds, rows, bytes, moved_bytes, skipped_rows, blocks)
};

/// What one run of a dataset has done so far.
struct Stats {
  std::vector<StageStats> stages;
  double seconds = 0;              ///< Since the run began.
  std::uint64_t dropped_rows = 0;  ///< Left over by an equal split.

  /// The bytes of input that were fetched from another node's object store, summed over the stages.
  [[nodiscard]] std::uint64_t moved_bytes() const;
  /// The malformed rows that `ReadOptions::skip_bad_rows` left out, summed over the stages.
  [[nodiscard]] std::uint64_t skipped_rows() const;
  /// A table with a line for each stage.
  [[nodiscard]] std::string to_string() const;

  MSGPACK_DEFINE(stages, seconds, dropped_rows)
};

}  // namespace troupe::datasets
