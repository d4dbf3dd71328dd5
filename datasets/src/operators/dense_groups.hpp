#pragma once

#include "operators/acero.hpp"

#include <optional>

namespace troupe::datasets::detail {

/// As `reduce_by_key`, for one key of integers that lie close together. Each is then its own group's number,
/// and no hash table is needed. Nothing for any other key.
[[nodiscard]] std::optional<std::vector<Column>> reduce_dense_key(const Column& key,
                                                                  const std::vector<Reduction>& reductions);

}  // namespace troupe::datasets::detail
