#pragma once

// Arrow's results as exceptions, and what several operators do to columns and schemas.

#include <troupe/datasets/batch.hpp>

#include <arrow/array.h>
#include <arrow/record_batch.h>

#include <string>
#include <utility>
#include <vector>

namespace troupe::datasets {

using Type = std::shared_ptr<arrow::DataType>;

inline constexpr std::uint64_t default_block_bytes = std::uint64_t{8} << 20U;

/// Past so many columns, what Arrow keeps for each can outweigh the values.
inline constexpr int many_columns = 512;

/// Throws a failure as the Error that matches it, with `subject` in front.
void must(const arrow::Status& status, std::string_view subject = "Arrow");

template <class T>
T must(arrow::Result<T> result, std::string_view subject = "Arrow") {
  must(result.status(), subject);
  return std::move(result).ValueUnsafe();
}

/// For after a table of `many_columns`, which leaves the heaps full of small free pieces.
void release_free_memory();

/// Loads Arrow's compute kernels, once.
void load_kernels();

/// Null and the empty string stand for each other.
[[nodiscard]] std::string pack_schema(const Schema& schema);
[[nodiscard]] Schema unpack_schema(const std::string& bytes);

[[nodiscard]] Batch batch_of(const std::vector<std::string>& names, const std::vector<Column>& columns,
                             std::int64_t rows);
/// Arrow's own takes no nested JSON.
[[nodiscard]] Batch empty_batch(const Schema& schema);
/// With the names "0", "1" and so on.
[[nodiscard]] Batch numbered_batch(const std::vector<Column>& columns, std::int64_t rows);
[[nodiscard]] Batch take(const Batch& batch, const Column& rows);
/// A batch for each of `count` parts, with the rows that `part_of_row` gives it, in their order. The batches
/// have the same columns.
[[nodiscard]] std::vector<Batch> split_rows(const std::vector<Batch>& batches,
                                            std::vector<std::uint32_t> part_of_row, std::size_t count);
[[nodiscard]] Column column_of(std::vector<std::int64_t> numbers);

/// Each throws InvalidArgument, listing the columns there are, for a name that is not one.
[[nodiscard]] Column column_named(const Batch& batch, const std::string& name);
[[nodiscard]] Batch select_columns(const Batch& batch, const std::vector<std::string>& names);

}  // namespace troupe::datasets
