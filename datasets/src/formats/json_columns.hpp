#pragma once

// Turns JSON values into typed columns, from which the same values can be written again.

#include "formats/cells.hpp"
#include "formats/json_values.hpp"
#include "formats/type_notes.hpp"

#include <exception>
#include <span>

namespace troupe::datasets {

/// One for each row of a column; null where the row lacks the key.
using JsonValues = std::vector<const JsonValue*>;

/// Each key takes room in every row, whether the row has it or not.
inline constexpr std::size_t most_json_cells = std::size_t{1} << 28U;

/// Objects whose keys differ so much that their columns would have more than `most_json_cells`.
struct TooSparse : std::exception {
  explicit TooSparse(std::size_t cells) : cells{cells} {}
  std::size_t cells;
};

struct JsonMember {
  std::string key;
  JsonValues values;
};

class JsonColumns {
 public:
  explicit JsonColumns(const ReadOptions& options) : options_{options} {}

  /// The values under each key of some objects, with the keys in the order of their first use.
  [[nodiscard]] std::vector<JsonMember> members(std::span<const JsonValue* const> objects);
  /// In the narrowest type, no narrower than `min_schema`, that holds them all. Null if there is none but
  /// JSON.
  [[nodiscard]] Column typed(const JsonValues& values, const Type& min_schema);

  /// A key that some object has twice. Its last value is the one that counts.
  std::optional<std::string> repeated_key;
  /// What `typed` has had to do without `keep_json`: round a number, or make text of values within objects or
  /// lists.
  std::optional<TypeNote> loss;
  /// Why `typed` has made JSON of values within objects or lists, with `keep_json`.
  TypeNote::Kind json_cause = TypeNote::JsonAsBefore;

 private:
  Column inner_column(const JsonValues& values, const Type& min_schema);
  Column numbers(const JsonValues& values, const Type& min_schema, bool all_whole);
  Column structs(const JsonValues& values, const Type& min_schema);
  Column lists(const JsonValues& values, const Type& min_schema);
  [[nodiscard]] Column strings(const JsonValues& values, const Type& min_schema) const;

  const ReadOptions& options_;
};

/// The values as JSON, in a column of `json_type`.
[[nodiscard]] Column json_column(const JsonValues& values);
/// Strings without their quotes, and all else as JSON.
[[nodiscard]] Column text_column(const JsonValues& values);

/// Cells of JSON text as a column of `json_type`, or null if one is broken.
[[nodiscard]] Column json_cells(Cells cells);
/// As `to_text`, but the strings in a column of `json_type` lose their quotes.
[[nodiscard]] Column unquoted_text(const Column& column);
/// The column as a read without `keep_json` gives it: JSON at any depth is text, and a missing key is a null.
[[nodiscard]] Column without_json(const Column& column);

}  // namespace troupe::datasets
