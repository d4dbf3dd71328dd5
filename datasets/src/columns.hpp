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

/// Throws a failure as the Error that matches it, with `subject` in front.
void must(const arrow::Status& status, std::string_view subject = "Arrow");

template <class T>
T must(arrow::Result<T> result, std::string_view subject = "Arrow") {
  must(result.status(), subject);
  return std::move(result).ValueUnsafe();
}

/// Loads Arrow's compute kernels, once.
void load_kernels();

/// Null and the empty string stand for each other.
[[nodiscard]] std::string pack_schema(const Schema& schema);
[[nodiscard]] Schema unpack_schema(const std::string& bytes);

/// The narrowest type that holds both; text if there is no other.
[[nodiscard]] Type widen(const Type& first, const Type& second);
/// The columns of both by name, `first`'s first. Either may be null.
[[nodiscard]] Schema widen(const Schema& first, const Schema& second);
/// The type of a column in a schema that may be null or lack it.
[[nodiscard]] Type type_in(const Schema& schema, const std::string& name);

/// The batch with its columns widened to `floor`, and those it lacks as nulls.
[[nodiscard]] Batch widen_to(const Batch& batch, const Schema& floor);

/// One batch of at least one, in a schema that holds them all.
[[nodiscard]] Batch concatenate(std::vector<Batch> batches);
[[nodiscard]] Batch batch_of(const std::vector<std::string>& names, const std::vector<Column>& columns,
                             std::int64_t rows);
[[nodiscard]] Batch take(const Batch& batch, const Column& rows);
[[nodiscard]] Column column_of(const std::vector<std::int64_t>& numbers);

/// Each throws InvalidArgument, listing the columns there are, for a name that is not one.
[[nodiscard]] Column column_named(const Batch& batch, const std::string& name);
[[nodiscard]] Batch select_columns(const Batch& batch, const std::vector<std::string>& names);

}  // namespace troupe::datasets
