#pragma once

// Writing blocks as files, in the tasks that make them.

#include <troupe/datasets/batch.hpp>
#include <troupe/datasets/options.hpp>
#include <troupe/runtime/context.hpp>

#include <compare>
#include <set>

namespace troupe::datasets::detail {

/// Which block of which task of a stage.
struct BlockNumber {
  std::uint64_t task = 0;
  std::uint64_t block = 0;

  auto operator<=>(const BlockNumber&) const = default;
  MSGPACK_DEFINE(task, block)
};

/// Writes each block as a file in `folder`, and passes on its row count alone.
struct Sink {
  std::string folder;
  WriteOptions options;
  std::string min_schema;
  std::string tag;    ///< In an object store, it marks the names of this attempt's files.
  BlockNumber first;  ///< An earlier run has written the blocks before this one.

  MSGPACK_DEFINE(folder, options, min_schema, tag, first)
};

/// Returns how many files it wrote: one for each partition that the batch has rows of.
std::uint64_t write_block(const Context& context, const Sink& sink, BlockNumber number, const Batch& batch,
                          std::set<std::string>& warnings);

}  // namespace troupe::datasets::detail
