#pragma once

#include <troupe/datasets/batch.hpp>
#include <troupe/runtime/context.hpp>

#include "chat/message_parser.hpp"
#include "data/column_names.hpp"

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace troupe::train {

/// Consecutive rows of one file, with every field as text. Lists and objects are spelled in JSON.
struct TextRows {
  std::string file;
  std::uint64_t first = 0;  ///< How many of the file's rows come before these.
  std::uint64_t count = 0;
  std::map<std::string, std::vector<TextField>> columns;
  std::vector<std::string> names;  ///< Of all the columns that these rows have, asked for or not.
  ColumnNames renamed;

  /// `column` is one of those that were asked for.
  [[nodiscard]] const TextField& at(const std::string& column, std::size_t row) const {
    return columns.at(column)[row];
  }
  [[nodiscard]] bool has(const std::string& column) const;
  /// Whether `column` is read from the file's column `name`.
  [[nodiscard]] bool is_source_of(const std::string& column, const std::string& name) const;
  /// Such as "rows.jsonl, row 7".
  [[nodiscard]] std::string place_of(std::size_t row) const;

  /// Calls `visit` with each row's index. Names the file and the row in an InvalidData that it throws.
  void for_each(const std::function<void(std::size_t)>& visit) const;

  MSGPACK_DEFINE(file, first, count, columns, names, renamed)
};

/// The fields of `batch` that `rows` would take for `column`.
[[nodiscard]] std::vector<TextField> column_text(const arrow::RecordBatch& batch, const TextRows& rows,
                                                 const std::string& column);

/// Reads files of any dataset format, in order. `columns` are in lower case, and match names in any case.
/// Throws InvalidData for a file without rows, or without a column that `renamed` names.
void read_text_rows(const Context& context, const std::vector<std::string>& files,
                    const std::vector<std::string>& columns, std::optional<bool> locality,
                    const std::function<void(const TextRows&)>& visit, const ColumnNames& renamed = {});

}  // namespace troupe::train
