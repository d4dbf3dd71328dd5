#pragma once

#include <troupe/datasets/batch.hpp>

#include <string>
#include <string_view>

namespace troupe::datasets {

void append_json_string(std::string& json, std::string_view text);
/// The string and its colon.
void append_json_key(std::string& json, std::string_view key);

/// As `to_json_lines`, for a file that is to be read again: a number that is not finite stays a number, and
/// is spelled NaN, Infinity or -Infinity, as Python does.
[[nodiscard]] std::string to_stored_json_lines(const Batch& batch);

enum class SpellNulls : bool { No, Yes };
/// Each value as JSON of that kind, in a column of `json_type`.
[[nodiscard]] Column to_json_column(const Column& column, SpellNulls nulls);

}  // namespace troupe::datasets
