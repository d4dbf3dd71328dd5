#pragma once

// Gives the operands of an expression types that keep their values. Left to itself, Arrow makes each constant
// as narrow as it can be, and so works out 1000 / 3.0 in 32 bits.

#include <arrow/compute/expression.h>

#include <map>
#include <string>

namespace troupe::datasets {

/// Each comparison, and the one that says the same with its sides swapped.
[[nodiscard]] const std::map<std::string, std::string>& mirrored_comparisons();

/// For a message: shortened, and without the options of its casts.
[[nodiscard]] std::string spelled(const arrow::compute::Expression& expression);

/// Each throws InvalidArgument if the expression makes no sense for these columns.
[[nodiscard]] arrow::compute::Expression fitted_to(const arrow::compute::Expression& expression,
                                                   const arrow::Schema& schema);
[[nodiscard]] arrow::compute::Expression bound_to(const arrow::compute::Expression& expression,
                                                  const arrow::Schema& schema);

}  // namespace troupe::datasets
