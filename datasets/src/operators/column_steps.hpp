#pragma once

// The built-in steps, which work on one batch at a time.

#include <troupe/datasets/batch.hpp>

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace troupe::datasets::detail {

Column rows_where(const Batch& batch, const std::string& expression);
Batch no_columns(const Batch& batch);
/// In the place of a column of that name, or else last.
Batch set_column(const Batch& batch, const std::string& name, const std::string& expression);
Batch rename_columns(const Batch& batch, const std::map<std::string, std::string>& new_names);
Batch drop_columns(const Batch& batch, const std::vector<std::string>& names);

/// Each row draws a number in [0, 1) from the seed and its place in the dataset, and is kept if that is in
/// [from, to).
Column rows_drawn(const Batch& batch, std::uint64_t seed, double from, double to, std::uint64_t first_row);

}  // namespace troupe::datasets::detail
