#pragma once

// The one set of rules by which columns of different types meet, whatever format they came from.

#include "columns.hpp"

#include <functional>

namespace troupe::datasets {

using Field = std::shared_ptr<arrow::Field>;

/// Values that fit no one type, each as JSON text.
[[nodiscard]] const Type& json_type();
[[nodiscard]] bool is_json(const arrow::DataType& type);
/// `texts` is a column of strings that each hold JSON.
[[nodiscard]] Column as_json_column(const Column& texts);
[[nodiscard]] bool is_text_type(const arrow::DataType& type);
/// Whether the type, or one within it, passes the test.
[[nodiscard]] bool holds_type(const arrow::DataType& type,
                              const std::function<bool(const arrow::DataType&)>& test);
/// A struct, list or map of the same kind, with other fields.
[[nodiscard]] Type with_fields(const Type& outer, const arrow::FieldVector& fields);
/// The type with `change` applied to it, and then to each type within it.
[[nodiscard]] Type changed_type(const Type& type, const std::function<Type(const Type&)>& change);
/// The type of a dictionary's values, or any other type as it is.
[[nodiscard]] Type decoded_type(const Type& type);

/// What a null in a struct's field was in JSON. The field's metadata keeps this, also in Parquet and Arrow.
enum class NullMeans : std::uint8_t {
  Unknown,  ///< The field is not from JSON.
  Nothing,  ///< It has no nulls.
  Null,
  MissingKey,
};
[[nodiscard]] NullMeans null_means(const arrow::Field& field);
[[nodiscard]] Field struct_field(const std::string& name, const Type& type, NullMeans meaning);
/// Equality that takes `null_means` into account.
[[nodiscard]] bool same_columns(const Schema& first, const Schema& second);

/// The narrowest type that holds both; text if there is no other.
[[nodiscard]] Type widen(const Type& first, const Type& second);
/// The columns of both by name, `first`'s first. Either may be null.
[[nodiscard]] Schema widen(const Schema& first, const Schema& second);
/// Whether some values of type `narrow` are mere text, JSON or bytes in the wider type.
[[nodiscard]] bool falls_to_text(const Type& narrow, const Type& wide);
/// The type of a column in a schema that may be null or lack it.
[[nodiscard]] Type type_in(const Schema& schema, const std::string& name);

/// Arrow's own cast. Null if that would damage a value, or if the column is null.
[[nodiscard]] Column cast_or_null(const Column& column, const Type& type);
/// The column in a wider type. Values that the type would damage become text.
[[nodiscard]] Column widen_column(const Column& column, const Type& type);
/// The batch with its columns widened to `min_schema`, and those it lacks as nulls.
[[nodiscard]] Batch widen_to(const Batch& batch, const Schema& min_schema);
/// The same for a schema that is final. Throws InvalidData, naming the column, if a value does not fit it.
[[nodiscard]] Batch widen_exactly(const Batch& batch, const Schema& schema);
/// The batch with `changed_type` applied to each column.
[[nodiscard]] Batch with_changed_types(const Batch& batch, const std::function<Type(const Type&)>& change);

/// One batch of at least one, in a schema that holds them all.
[[nodiscard]] Batch concatenate(std::vector<Batch> batches);

/// Whether it is a timestamp in a zone other than UTC.
[[nodiscard]] bool has_local_zone(const arrow::DataType& type);

}  // namespace troupe::datasets
