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

/// One chunk of a CSV file, parsed into cells.
class CsvChunk {
 public:
  CsvChunk(const Reading& reading, const RecordChunks& chunks, std::string_view chunk, std::size_t start)
      : reading_{reading}, layout_{reading.part.layout}, fields_{chunk.substr(start), layout_} {
    const std::size_t width = layout_.names.size();
    for (std::size_t i = 0; i < width; ++i) {
      std::string name = layout_.names[i].empty() ? fmt::format("column_{}", i + 1) : layout_.names[i];
      if (reading.wants(name)) columns_.push_back({i, std::move(name)});
    }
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

  void emit() {
    std::vector<std::string> names;
    std::vector<Column> columns;
    for (auto& [index, name, cells] : columns_) {
      if (layout_.names[index].empty() && std::ranges::all_of(cells, &std::string_view::empty)) continue;
      for (const std::string& word : reading_.options.dialect.nulls) {
        std::ranges::replace_if(
            cells, [&](std::string_view cell) { return trimmed(cell) == word; }, std::string_view{});
      }
      names.push_back(name);
      columns.push_back(convert(name, std::exchange(cells, {})));
    }
    reading_.emit(batch_of(names, columns, rows_), skipped_);
  }

 private:
  struct WantedColumn {
    std::size_t index;
    std::string name;
    std::vector<std::string_view> cells;
  };

  [[nodiscard]] bool is_blank_record() const {
    if (fields_.field_count == layout_.names.size())
      return std::ranges::all_of(fields_.cells, [](std::string_view cell) { return trimmed(cell).empty(); });
    const std::string nothing{' ', '\t', '\r', '\n', layout_.delimiter};
    return fields_.record_text().find_first_not_of(nothing) == std::string_view::npos;
  }

  void add_record(std::size_t chunk_bytes) {
    constexpr std::int64_t enough_to_judge = 256;
    const bool reserves = ++rows_ == enough_to_judge;
    for (WantedColumn& column : columns_) {
      if (reserves) column.cells.reserve(chunk_bytes * enough_to_judge / fields_.record_begin * 5 / 4);
      column.cells.push_back(fields_.cells[column.index]);
    }
  }

  Column infer(Cells cells, const Type& floor) const {
    const Dialect& given = reading_.options.dialect;
    if (given.decimal || !layout_.decimal || floor->id() == arrow::Type::STRING)
      return infer_cells(cells, floor, given);
    const Column column = infer_cells(cells, floor, shown_dialect());
    return column->type_id() == arrow::Type::STRING ? infer_cells(cells, floor, given) : column;
  }

  Column infer_with_notes(const std::string& name, Cells cells) const {
    const Column column = infer(cells, type_in(reading_.floor, name));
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
    return typed_cells(cells, given->second, options.dialect, reading_.part.path + ": the column " + name);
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
  std::uint64_t skipped_ = 0;
};

/// Whether a header looks more like a first row.
bool are_mostly_numbers(const std::vector<std::string>& names) {
  return looks_like_number(names[0]) &&
         2 * std::ranges::count_if(names, looks_like_number) >= std::ssize(names);
}

}  // namespace

void read_csv(const Reading& reading) {
  const Part& part = reading.part;
  if (part.layout.names.empty()) {
    reading.emit(batch_of({}, {}, 0), 0);
    return;
  }
  if (part.begin == 0 && part.layout.title_lines > 0) {
    reading.warn(fmt::format(
        "{}: took {} line(s) above the header for a title; --skip-lines settles where the header is",
        part.path, part.layout.title_lines));
  }
  const Dialect& dialect = reading.options.dialect;
  if (part.begin == 0 && dialect.names.empty() && !dialect.skip_lines &&
      are_mostly_numbers(part.layout.names)) {
    reading.warn(
        part.path +
        ": took a row of numbers for the header; --names reads it as a row, and --skip-lines confirms it");
  }
  if (part.begin == 0 && part.layout.spaced) {
    reading.warn(
        part.path +
        ": skipped the space after each delimiter, since the header has them too; --keep-spaces keeps them");
  }
  RecordChunks chunks{reading, LineEnds::Keep};  // Those within quotes belong to the cell.
  std::uint64_t preamble = part.begin == 0 ? part.layout.preamble_bytes : 0;
  while (const auto chunk = chunks.next()) {
    std::size_t start = 0;
    for (; preamble > 0 && start < chunk->size(); --preamble)
      start += chunk->substr(start).starts_with("\r\n") ? 2 : 1;
    CsvChunk{reading, chunks, *chunk, start}.emit();
  }
}

}  // namespace troupe::datasets
