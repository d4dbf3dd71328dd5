#include "data/text_rows.hpp"

#include <troupe/datasets/dataset.hpp>

#include <arrow/array/array_binary.h>
#include <arrow/record_batch.h>
#include <fmt/format.h>

#include <algorithm>
#include <cctype>

namespace troupe::train {
namespace {

constexpr std::int64_t rows_at_a_time = 2048;

bool names_column(const std::string& name, const std::string& column) {
  return std::ranges::equal(name, column,
                            [](unsigned char given, char wanted) { return std::tolower(given) == wanted; });
}

/// JSON Lines may spell a key one way in some rows, and another way in others.
std::vector<Cell> cells_of(const arrow::RecordBatch& batch, const std::string& column) {
  std::vector<Cell> cells(static_cast<std::size_t>(batch.num_rows()));
  for (int index = 0; index < batch.num_columns(); ++index) {
    if (!names_column(batch.column_name(index), column)) continue;
    const auto texts = std::static_pointer_cast<arrow::StringArray>(datasets::to_text(batch.column(index)));
    auto cell = cells.begin();
    for (const auto text : *texts) {
      if (text && !*cell) cell->emplace(*text);
      ++cell;
    }
  }
  return cells;
}

}  // namespace

bool TextRows::has(const std::string& column) const {
  return std::ranges::any_of(names, [&](const std::string& name) { return names_column(name, column); });
}

void TextRows::for_each(const std::function<void(std::size_t)>& visit) const {
  for (std::size_t row = 0; row < count; ++row) {
    try {
      visit(row);
    } catch (const InvalidData& error) {
      const bool complete =
          std::ranges::all_of(columns, [&](const auto& column) { return has(column.first); });
      throw InvalidData{
          fmt::format("{}, row {}: {}{}", file, first + row + 1, error.what(),
                      complete ? "" : fmt::format(" (the columns are: {})", fmt::join(names, ", ")))};
    }
  }
}

void read_text_rows(const Context& context, const std::vector<std::string>& files,
                    const std::vector<std::string>& columns, std::optional<bool> locality,
                    const std::function<void(const TextRows&)>& visit) {
  for (const std::string& file : files) {
    const datasets::Dataset dataset =
        datasets::Dataset::read(context, {file}, {.as_text = true}).with({.map_locality = locality});
    std::uint64_t first = 0;
    for (const datasets::Batch& batch : dataset.batches({.batch_size = rows_at_a_time})) {
      TextRows rows{.file = file, .first = first, .count = static_cast<std::uint64_t>(batch->num_rows())};
      for (int index = 0; index < batch->num_columns(); ++index)
        rows.names.push_back(batch->column_name(index));
      for (const std::string& column : columns) rows.columns[column] = cells_of(*batch, column);
      first += rows.count;
      visit(rows);
    }
    if (first == 0) throw InvalidData{file + " has no rows"};
  }
}

}  // namespace troupe::train
