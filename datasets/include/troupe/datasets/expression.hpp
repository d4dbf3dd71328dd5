#pragma once

#include <troupe/datasets/batch.hpp>

#include <string_view>

namespace troupe::datasets {

/// An expression in the style of SQL, for `filter` and `with_column`:
///
///     status >= 500 and path like '/api/%' and "user id" is not null
///
/// It has and, or, not, comparisons, is null, in (...), between, like, + - * /, date(time), and Arrow's
/// compute functions by name. Throws InvalidArgument, naming the place, for anything else. To use the result,
/// include <arrow/compute/expression.h>.
[[nodiscard]] arrow::compute::Expression parse_expression(std::string_view text);

}  // namespace troupe::datasets
