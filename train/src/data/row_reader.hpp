#pragma once

// The forms that a row of instruction tuning can have: a list of messages, a prompt and its completion,
// Alpaca's instruction and output, or token ids.

#include "data/text_rows.hpp"

#include <cstdint>
#include <set>
#include <string>
#include <vector>

namespace troupe::train {

enum class RowKind : std::uint8_t { Text, Conversations, TokenIds };

/// What a table with these columns holds. It is Text if they fit no form.
[[nodiscard]] RowKind kind_of_columns(const std::vector<std::string>& names);

/// The columns of these rows that no form has.
[[nodiscard]] std::set<std::string> unknown_columns(const TextRows& rows);

/// Reads one row, and keeps track of the fields that it has used. `rows` must have all the `example_columns`.
/// Each function throws InvalidData with the fault alone, for the caller to name the row.
class RowReader {
 public:
  RowReader(const TextRows& rows, std::size_t row);

  /// If so, read the row with `token_ids`, and otherwise with `conversation` and `tools`.
  [[nodiscard]] bool has_token_ids() const { return main_column_ == "input_ids"; }
  [[nodiscard]] EncodedChat token_ids();
  [[nodiscard]] Conversation conversation();
  [[nodiscard]] Tools tools();

  /// Adds the file's names for the fields that hold something and have not been read.
  void add_unread_columns(std::set<std::string>& names) const;

 private:
  const TextField& take(const std::string& column);
  [[nodiscard]] Conversation turns();
  [[nodiscard]] Conversation alpaca_turns();
  /// A list beside "input_ids", with an entry for each of its `length` tokens. It is empty if the row has
  /// none.
  [[nodiscard]] std::vector<std::int32_t> take_per_token(const std::string& column, std::size_t length);
  [[nodiscard]] std::vector<bool> take_mask(const std::string& column, std::size_t length);

  const TextRows& rows_;
  std::size_t row_;
  std::string main_column_;  ///< The column that tells the row's form. It is empty if there is none.
  std::set<std::string> taken_;
};

}  // namespace troupe::train
