#include <troupe/runtime/error.hpp>

#include "formats/cells.hpp"
#include "formats/paths.hpp"
#include "formats/records.hpp"
#include "formats/type_names.hpp"
#include "types.hpp"

#include <arrow/csv/parser.h>
#include <fmt/core.h>

#include <algorithm>

namespace troupe::datasets {
namespace {

std::string without_spaces_after_delimiters(std::string_view text, const Layout& layout) {
  std::string tight;
  tight.reserve(text.size());
  for (std::size_t at = 0; at < text.size();) {
    const bool is_quoted = text[at] == layout.quote && opens_field(text, at, layout);
    const std::size_t end =
        is_quoted ? std::min(quoted_field_end(text, at, layout.quote), text.size()) : at + 1;
    const bool is_skipped = text[at] == ' ' && at > 0 && text[at - 1] == layout.delimiter;
    if (!is_skipped) tight += text.substr(at, end - at);
    at = end;
  }
  return tight;
}

/// One chunk of a CSV file, parsed into cells.
class CsvChunk {
 public:
  CsvChunk(const Reading& reading, const RecordChunks& chunks, std::string_view chunk, std::size_t start)
      : reading_{reading},
        layout_{reading.part.layout},
        parser_{parse_options(), static_cast<std::int32_t>(layout_.names.size()), -1, INT32_MAX} {
    const std::optional<std::size_t> unclosed = chunks.unclosed_quote();
    if (unclosed) {
      throw InvalidData{chunks.place_of(*unclosed) +
                        ": a quote is never closed; if quotes are ordinary text here, use --quote none"};
    }
    std::uint32_t parsed = 0;
    const std::string tight =
        layout_.spaced ? without_spaces_after_delimiters(chunk.substr(start), layout_) : "";
    const std::string_view rows = layout_.spaced ? tight : chunk.substr(start);
    const arrow::Status status = parser_.ParseFinal(rows, &parsed);
    if (ragged_) {
      throw InvalidData{fmt::format(
          "{}: the row has {} fields, and the header has {}; put a cell that holds the delimiter in quotes, "
          "give --delimiter or --skip-lines, or use --skip-bad-rows",
          chunks.place_of(start, count_line_ends({rows.data(), ragged_->text.data()})),
          ragged_->actual_columns, layout_.names.size())};
    }
    must(status, reading.part.path);
    find_blank_rows();
  }

  void emit() {
    std::vector<std::string> names;
    std::vector<Column> columns;
    for (std::size_t i = 0; i < layout_.names.size(); ++i) {
      const bool unnamed = layout_.names[i].empty();
      const std::string name = unnamed ? fmt::format("column_{}", i + 1) : layout_.names[i];
      if (!reading_.wants(name)) continue;
      const Cells cells = cells_of(i);
      if (unnamed && std::ranges::all_of(cells, &std::string_view::empty)) continue;
      names.push_back(name);
      columns.push_back(convert(name, without_null_words()));
    }
    reading_.emit(batch_of(names, columns, parser_.num_rows() - std::ssize(blank_rows_)), skipped_);
  }

 private:
  arrow::csv::ParseOptions parse_options() {
    auto options = arrow::csv::ParseOptions::Defaults();
    options.delimiter = layout_.delimiter;
    options.quoting = layout_.quote != '\0';
    options.quote_char = layout_.quote;
    options.newlines_in_values = true;
    options.invalid_row_handler = [this](const arrow::csv::InvalidRow& row) {
      if (row.text.find_first_not_of(std::string{' ', '\t', layout_.delimiter}) != std::string_view::npos) {
        if (!reading_.options.skip_bad_rows) ragged_.emplace(row);
        ++skipped_;
      }
      return ragged_ ? arrow::csv::InvalidRowResult::Error : arrow::csv::InvalidRowResult::Skip;
    };
    return options;
  }

  /// Valid until the next call.
  Cells cells_of(std::size_t column) {
    cells_.clear();
    cells_.reserve(parser_.num_rows());
    auto blank = blank_rows_.begin();
    std::size_t row = 0;
    must(parser_.VisitColumn(
        static_cast<std::int32_t>(column), [&](const std::uint8_t* data, std::uint32_t size, bool quoted) {
          if (blank != blank_rows_.end() && *blank == row) {
            ++blank;
          } else {
            // "" is an empty text, and nothing at all is no value.
            cells_.emplace_back(size > 0 || quoted ? reinterpret_cast<const char*>(data) : nullptr, size);
          }
          ++row;
          return arrow::Status::OK();
        }));
    return cells_;
  }

  void find_blank_rows() {
    std::vector<std::size_t> rows;
    const Cells first = cells_of(0);
    for (std::size_t row = 0; row < first.size(); ++row) {
      if (trimmed(first[row]).empty()) rows.push_back(row);
    }
    for (std::size_t column = 1; column < layout_.names.size() && !rows.empty(); ++column) {
      const Cells cells = cells_of(column);
      std::erase_if(rows, [&](std::size_t row) { return !trimmed(cells[row]).empty(); });
    }
    blank_rows_ = std::move(rows);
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

  /// The latest `cells_of`, with those emptied that stand for no value.
  Cells without_null_words() {
    for (const std::string& word : reading_.options.dialect.nulls) {
      std::ranges::replace_if(
          cells_, [&](std::string_view cell) { return trimmed(cell) == word; }, std::string_view{});
    }
    return cells_;
  }

  const Reading& reading_;
  const Layout& layout_;
  arrow::csv::BlockParser parser_;
  std::optional<arrow::csv::InvalidRow> ragged_;
  std::uint64_t skipped_ = 0;
  std::vector<std::size_t> blank_rows_;
  std::vector<std::string_view> cells_;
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
