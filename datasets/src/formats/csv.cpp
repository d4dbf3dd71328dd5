#include <troupe/runtime/error.hpp>

#include "formats/cells.hpp"
#include "formats/csv_fields.hpp"
#include "formats/paths.hpp"
#include "formats/records.hpp"
#include "formats/type_names.hpp"
#include "types.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace troupe::datasets {
namespace {

std::string name_of_column(const Layout& layout, std::size_t index) {
  return layout.names[index].empty() ? fmt::format("column_{}", index + 1) : layout.names[index];
}

/// Some columns of one chunk of a CSV file, parsed into cells.
class CsvChunk {
 public:
  CsvChunk(const Reading& reading, const RecordChunks& chunks, std::string_view chunk, std::size_t start,
           std::span<const std::size_t> wanted)
      : reading_{reading}, layout_{reading.fragment.layout}, fields_{chunk.substr(start), layout_} {
    const std::size_t width = layout_.names.size();
    columns_.reserve(wanted.size());
    for (const std::size_t index : wanted) columns_.push_back({index, name_of_column(layout_, index)});
    while (fields_.next_record()) {
      if (fields_.unclosed_quote) {
        throw InvalidData{chunks.place_of(start + *fields_.unclosed_quote) +
                          ": a quote is never closed; if quotes are ordinary text here, use --quote none"};
      }
      if (is_blank_record()) continue;
      if (fields_.field_count == width) {
        add_record(chunk.size() - start);
      } else if (reading.options.skip_bad_rows) {
        ++skipped_;
      } else {
        throw InvalidData{
            fmt::format("{}: the row has {} fields, and the header has {}; put a cell that holds the "
                        "delimiter in quotes, "
                        "give --delimiter or --skip-lines, or use --skip-bad-rows",
                        chunks.place_of(start + fields_.record_begin), fields_.field_count, width)};
      }
    }
  }

  void add_columns(std::vector<std::string>& names, std::vector<Column>& columns) {
    for (auto& [index, name, cells] : columns_) {
      if (layout_.names[index].empty() && std::ranges::all_of(cells, &std::string_view::empty)) continue;
      for (const std::string& word : reading_.options.dialect.nulls) {
        std::ranges::replace_if(
            cells, [&](std::string_view cell) { return trimmed(cell) == word; }, std::string_view{});
      }
      names.push_back(name);
      columns.push_back(convert(name, std::exchange(cells, {})));
    }
  }

  [[nodiscard]] std::int64_t rows() const { return rows_; }
  [[nodiscard]] std::uint64_t skipped() const { return skipped_; }

 private:
  struct WantedColumn {
    std::size_t index;
    std::string name;
    std::vector<std::string_view> cells;
  };

  [[nodiscard]] bool is_blank_record() const {
    if (fields_.field_count == layout_.names.size()) {
      if (!std::ranges::all_of(fields_.cells, [](std::string_view cell) { return trimmed(cell).empty(); }))
        return false;
      // Where a column is known to hold text, "" is a value.
      return std::ranges::none_of(reading_.options.types, [&](const auto& given) {
        const auto name = std::ranges::find(layout_.names, given.first);
        return given.second == "string" && name != layout_.names.end() &&
               fields_.cells[name - layout_.names.begin()].data() != nullptr;
      });
    }
    const std::string nothing{' ', '\t', '\r', '\n', layout_.delimiter};
    return fields_.record_text().find_first_not_of(nothing) == std::string_view::npos;
  }

  void add_record(std::size_t chunk_bytes) {
    constexpr std::size_t enough_to_judge = 16 << 10;
    ++rows_;
    const std::size_t bytes = fields_.record_begin + fields_.record_text().size();
    if (!reserved_ && bytes >= enough_to_judge) {
      reserved_ = true;
      for (WantedColumn& column : columns_) column.cells.reserve(chunk_bytes * rows_ / bytes * 11 / 10);
    }
    const std::string_view* cells = fields_.cells.data();
    for (WantedColumn& column : columns_) column.cells.push_back(cells[column.index]);
  }

  Column infer(Cells cells, const Type& min_schema) const {
    const Dialect& given = reading_.options.dialect;
    if (given.decimal || !layout_.decimal || min_schema->id() == arrow::Type::STRING)
      return infer_cells(cells, min_schema, given);
    const Column column = infer_cells(cells, min_schema, shown_dialect());
    return column->type_id() == arrow::Type::STRING ? infer_cells(cells, min_schema, given) : column;
  }

  Column infer_with_notes(const std::string& name, Cells cells) const {
    const Column column = infer(cells, type_in(reading_.min_schema, name));
    std::optional<TypeNote> note;
    if (column->type_id() == arrow::Type::STRING) note = note_on_text(cells, reading_.options.dialect);
    if (column->type_id() == arrow::Type::DOUBLE) {
      if (const auto cell = first_rounded(cells, column))
        note = {.kind = TypeNote::Rounded, .cell = std::string{cell->substr(0, 80)}};
    }
    if (note) {
      note->column = name;
      reading_.note(*note);
    }
    return column;
  }

  Column convert(const std::string& name, Cells cells) const {
    const ReadOptions& options = reading_.options;
    const auto given = options.types.find(name);
    if (given == options.types.end()) {
      return options.as_text ? text_cells(cells, options.dialect.nulls.empty())
                             : infer_with_notes(name, cells);
    }
    if (Column column = coerce_cells(cells, type_named(given->second), shown_dialect())) return column;
    return typed_cells(cells, given->second, options.dialect,
                       reading_.fragment.path + ": the column " + name);
  }

  /// The given dialect, with the decimal mark that the first rows show if it has none.
  [[nodiscard]] Dialect shown_dialect() const {
    Dialect dialect = reading_.options.dialect;
    if (!dialect.decimal) dialect.decimal = layout_.decimal;
    return dialect;
  }

  const Reading& reading_;
  const Layout& layout_;
  CsvFields fields_;
  std::vector<WantedColumn> columns_;
  std::int64_t rows_ = 0;
  bool reserved_ = false;
  std::uint64_t skipped_ = 0;
};

/// A cell takes 16 bytes until it is converted, so a very wide table is parsed again for each few thousand
/// columns.
void emit_chunk(const Reading& reading, const RecordChunks& chunks, std::string_view chunk,
                std::size_t start) {
  constexpr std::size_t most_at_once = 4096;
  std::vector<std::size_t> wanted;
  for (std::size_t index = 0; index < reading.fragment.layout.names.size(); ++index) {
    if (reading.wants(name_of_column(reading.fragment.layout, index))) wanted.push_back(index);
  }
  std::vector<std::string> names;
  std::vector<Column> columns;
  std::int64_t rows = 0;
  std::uint64_t skipped = 0;
  for (std::size_t first = 0; first == 0 || first < wanted.size(); first += most_at_once) {
    CsvChunk cells{reading, chunks, chunk, start,
                   std::span{wanted}.subspan(first, std::min(most_at_once, wanted.size() - first))};
    cells.add_columns(names, columns);
    rows = cells.rows();
    skipped = cells.skipped();
  }
  reading.emit(batch_of(names, columns, rows), skipped);
}

/// Whether a header looks more like a first row.
bool are_mostly_numbers(const std::vector<std::string>& names) {
  return looks_like_number(names[0]) &&
         2 * std::ranges::count_if(names, looks_like_number) >= std::ssize(names);
}

}  // namespace

void read_csv(const Reading& reading) {
  const FileFragment& fragment = reading.fragment;
  if (fragment.layout.names.empty()) {
    reading.emit(batch_of({}, {}, 0), 0);
    return;
  }
  if (fragment.begin == 0 && fragment.layout.title_lines > 0) {
    reading.warn(fmt::format(
        "{}: took {} line(s) above the header for a title; --skip-lines settles where the header is",
        fragment.path, fragment.layout.title_lines));
  }
  const Dialect& dialect = reading.options.dialect;
  if (fragment.begin == 0 && dialect.names.empty() && !dialect.skip_lines &&
      are_mostly_numbers(fragment.layout.names)) {
    reading.warn(
        fragment.path +
        ": took a row of numbers for the header; --names reads it as a row, and --skip-lines confirms it");
  }
  if (fragment.begin == 0 && fragment.layout.spaced) {
    reading.warn(
        fragment.path +
        ": skipped the space after each delimiter, since the header has them too; --keep-spaces keeps them");
  }
  RecordChunks chunks{reading, LineEnds::Keep};  // Those within quotes belong to the cell.
  std::uint64_t preamble = fragment.begin == 0 ? fragment.layout.preamble_bytes : 0;
  while (const auto chunk = chunks.next()) {
    std::size_t start = 0;
    for (; preamble > 0 && start < chunk->size(); --preamble)
      start += chunk->substr(start).starts_with("\r\n") ? 2 : 1;
    emit_chunk(reading, chunks, *chunk, start);
  }
}

}  // namespace troupe::datasets
