#pragma once

// Expressions travel in plans as Arrow serializes them.

#include "columns.hpp"

#include <functional>
#include <optional>

namespace troupe::datasets {

[[nodiscard]] std::string pack_expression(const arrow::compute::Expression& expression);

/// The columns that it reads. Nothing if it finds one by its place, and not by its name.
[[nodiscard]] std::optional<std::vector<std::string>> columns_of(const std::string& expression);
/// The conditions that `and` joins in it.
[[nodiscard]] std::vector<std::string> conjuncts_of(const std::string& expression);

/// Its value for each row. In a comparison, a text such as '2025-03-14' takes the type of the other side, and
/// a column of text is read as numbers if the other side is one.
[[nodiscard]] Column evaluate(const Batch& batch, const std::string& expression);

/// What is known of a column in some rows that have not been read.
struct ColumnRange {
  Column bounds;  ///< The least value and the greatest, or null.
  bool may_be_null = true;
  bool may_have_value = true;
};
using RangeOfColumn = std::function<std::optional<ColumnRange>(const std::string& column)>;

/// False only if no such row can pass the filter.
[[nodiscard]] bool may_match(const std::string& filter, const RangeOfColumn& range_of);

}  // namespace troupe::datasets
