#include "data/text_rows.hpp"

#include <troupe/datasets/dataset.hpp>

#include <arrow/array/array_binary.h>
#include <arrow/record_batch.h>
#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <set>

namespace troupe::train {
namespace {

constexpr std::int64_t rows_at_a_time = 2048;

bool is_same_name(const std::string& one, const std::string& other) {
  return std::ranges::equal(
      one, other, [](unsigned char a, unsigned char b) { return std::tolower(a) == std::tolower(b); });
}

/// Which rows have a key is not known before a file of JSON Lines has been read to its end.
void require_renamed_columns(const TextRows& whole_file, const std::vector<std::string>& columns) {
  for (const auto& [column, name] : whole_file.renamed) {
    if (std::ranges::count(columns, column) == 0 || whole_file.has(column)) continue;
    throw InvalidData{
        fmt::format(R"({} has no column "{}", which data.columns names for {} (the columns are: {}))",
                    whole_file.file, name, column, fmt::join(whole_file.names, ", "))};
  }
}

}  // namespace

// JSON Lines may spell a key one way in some rows, and another way in others.
std::vector<TextField> column_text(const arrow::RecordBatch& batch, const TextRows& rows,
                                   const std::string& column) {
  std::vector<TextField> fields(static_cast<std::size_t>(batch.num_rows()));
  for (int index = 0; index < batch.num_columns(); ++index) {
    if (!rows.is_source_of(column, batch.column_name(index))) continue;
    const auto texts = std::static_pointer_cast<arrow::StringArray>(datasets::to_text(batch.column(index)));
    auto field = fields.begin();
    for (const auto text : *texts) {
      if (text && !*field) field->emplace(*text);
      ++field;
    }
  }
  return fields;
}

bool TextRows::is_source_of(const std::string& column, const std::string& name) const {
  if (const auto given = renamed.find(column); given != renamed.end())
    return is_same_name(name, given->second);
  return is_same_name(name, column) &&
         std::ranges::none_of(renamed, [&](const auto& other) { return is_same_name(name, other.second); });
}

std::string TextRows::place_of(std::size_t row) const {
  return fmt::format("{}, row {}", file, first + row + 1);
}

bool TextRows::has(const std::string& column) const {
  return std::ranges::any_of(names, [&](const std::string& name) { return is_source_of(column, name); });
}

void TextRows::for_each(const std::function<void(std::size_t)>& visit) const {
  for (std::size_t row = 0; row < count; ++row) {
    try {
      visit(row);
    } catch (const InvalidData& error) {
      const bool complete =
          std::ranges::all_of(columns, [&](const auto& column) { return has(column.first); });
      throw InvalidData{
          fmt::format("{}: {}{}", place_of(row), error.what(),
                      complete ? "" : fmt::format(" (the columns are: {})", fmt::join(names, ", ")))};
    }
  }
}

void read_text_rows(const Context& context, const std::vector<std::string>& files,
                    const std::vector<std::string>& columns, std::optional<bool> locality,
                    const std::function<void(const TextRows&)>& visit, const ColumnNames& renamed) {
  for (const std::string& file : files) {
    const datasets::Dataset dataset =
        datasets::Dataset::read(context, {file}, {.dialect = {.keep_spaces = true}, .as_text = true})
            .with({.map_locality = locality});
    std::uint64_t first = 0;
    std::set<std::string> names;
    for (const datasets::Batch& batch : dataset.batches({.batch_size = rows_at_a_time})) {
      TextRows rows{.file = file,
                    .first = first,
                    .count = static_cast<std::uint64_t>(batch->num_rows()),
                    .renamed = renamed};
      for (int index = 0; index < batch->num_columns(); ++index)
        rows.names.push_back(batch->column_name(index));
      for (const std::string& column : columns) rows.columns[column] = column_text(*batch, rows, column);
      names.insert(rows.names.begin(), rows.names.end());
      first += rows.count;
      visit(rows);
    }
    if (first == 0) throw InvalidData{file + " has no rows"};
    require_renamed_columns({.file = file, .names = {names.begin(), names.end()}, .renamed = renamed},
                            columns);
  }
}

}  // namespace troupe::train
