// Reads JSON Lines, and JSON lists. Arrow's own reader fails on a column that changes type, and rounds long
// ids.

#include <troupe/runtime/error.hpp>

#include "formats/json_columns.hpp"
#include "formats/json_list.hpp"
#include "formats/paths.hpp"
#include "formats/records.hpp"
#include "types.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace troupe::datasets {
namespace {

constexpr std::size_t sparse_batch_cells = std::size_t{1} << 22U;

void drop_null_words(JsonValues& values, const std::vector<std::string>& words) {
  if (words.empty()) return;
  for (const JsonValue*& value : values) {
    const bool is_plain =
        value != nullptr && value->kind != JsonValue::Kind::List && value->kind != JsonValue::Kind::Object;
    if (is_plain && std::ranges::count(words, value->text) > 0) value = nullptr;
  }
}

/// An ISO 8601 date or time with zeros for its digits, but for those of its zone. Empty for any other text.
std::string spelling_of_time(std::string_view text) {
  constexpr std::size_t date_size = 10;
  constexpr std::size_t longest = 40;
  if (text.size() < date_size || text.size() > longest || text[4] != '-' || text[7] != '-') return {};
  std::string spelling{text};
  const std::size_t zone = std::min(text.find_first_of("+-", date_size), text.size());
  std::replace_if(spelling.data(), spelling.data() + zone, is_digit, '0');
  return spelling;
}

/// Times compare rightly as text only while all are spelled alike. So each spelling is noted, up to two.
void note_spellings_of_times(const JsonMember& member, const Reading& reading) {
  std::string first;
  for (const JsonValue* value : member.values) {
    if (value == nullptr || value->kind != JsonValue::Kind::String) continue;
    const std::string_view text = value->text;
    const std::string spelling = spelling_of_time(text);
    if (spelling.empty() || spelling == first) continue;
    if (text.find_first_not_of("0123456789-+:. TZUC") != std::string_view::npos || !looks_like_date(text))
      continue;
    reading.note({TypeNote::TimeAsText, member.key, spelling, std::string{text}});
    if (!first.empty()) return;
    first = spelling;
  }
}

Column column_of_member(JsonColumns& columns, const JsonMember& member, const Reading& reading) {
  const auto& [name, values] = member;
  if (const auto given = reading.options.types.find(name); given != reading.options.types.end())
    return given->second == "json" ? json_column(values) : text_column(values);
  if (reading.options.as_text) return text_column(values);
  const Type min_schema = type_in(reading.min_schema, name);
  Column column = columns.typed(values, min_schema);
  const TypeNote::Kind inner_cause = std::exchange(columns.json_cause, TypeNote::JsonAsBefore);
  if (std::optional<TypeNote> loss = std::exchange(columns.loss, {})) {
    loss->column = name;
    reading.note(*loss);
  }
  // Beside formats that have no JSON values, text is what all the files can share.
  if (!column && reading.fragment.layout.beside_other_formats && !is_json(*min_schema)) {
    const Column alone = JsonColumns{reading.options}.typed(values, arrow::null());
    reading.note(
        {alone ? TypeNote::OtherType : TypeNote::Mixed, name, alone ? alone->type()->ToString() : ""});
    return text_column(values);
  }
  if (!column && !reading.options.keep_json) {
    reading.note({TypeNote::MixedJson, name});
    return text_column(values);
  }
  if (!column) column = json_column(values);
  if (column->type_id() == arrow::Type::STRING) note_spellings_of_times(member, reading);
  if (holds_type(*column->type(), is_json) && !reading.fragment.layout.beside_other_formats)
    reading.note({is_json(*column->type()) ? TypeNote::KeptAsJson : inner_cause, name});
  return column;
}

Batch json_batch(std::span<const JsonValue* const> rows, const Reading& reading) try {
  JsonColumns builder{reading.options};
  std::vector<std::string> names;
  std::vector<Column> columns;
  for (JsonMember& member : builder.members(rows)) {
    if (!reading.wants(member.key)) continue;
    drop_null_words(member.values, reading.options.dialect.nulls);
    names.push_back(member.key);
    columns.push_back(column_of_member(builder, member, reading));
  }
  if (builder.repeated_key) {
    reading.warn(fmt::format("{}: an object has the key \"{:.80}\" twice, and only its last value is kept",
                             reading.fragment.path, *builder.repeated_key));
  }
  return batch_of(names, columns, std::ssize(rows));
} catch (const LimitExceeded& error) {
  throw LimitExceeded{reading.fragment.path + ": " + error.what()};
}

/// As one batch, or as several if one would be too large.
void emit_json(std::span<const JsonValue* const> rows, std::uint64_t skipped, const Reading& reading) try {
  reading.emit(json_batch(rows, reading), skipped);
} catch (const TooSparse& sparse) {
  if (rows.size() == 1) {
    throw LimitExceeded{
        fmt::format("{}: the objects of one row, times their different keys, are past the limit of {}",
                    reading.fragment.path, most_json_cells)};
  }
  const std::size_t share = std::max<std::size_t>(1, rows.size() * sparse_batch_cells / sparse.cells);
  for (std::size_t first = 0; first < rows.size(); first += share)
    emit_json(rows.subspan(first, std::min(share, rows.size() - first)), std::exchange(skipped, 0), reading);
}

/// After broken JSON there is no telling where the next row begins, so no row of a list is ever skipped.
void read_json_list(const Reading& reading) {
  JsonListText text{reading};
  JsonDocuments rows;
  std::uint64_t emitted = 0;
  while (text.next_object()) {
    if (!rows.empty() && text.position() - emitted >= reading.options.block_bytes) {
      emit_json(rows.roots(), 0, reading);
      rows.clear();
      emitted = text.position();
    }
    if (const auto fault = rows.add(text)) text.refuse("in a row of the JSON list, " + *fault);
  }
  emit_json(rows.roots(), 0, reading);
}

}  // namespace

void read_json_lines(const Reading& reading) {
  if (reading.fragment.layout.json_list) {
    read_json_list(reading);
    return;
  }
  RecordChunks chunks{reading};
  JsonDocuments rows;
  while (const auto chunk = chunks.next()) {
    rows.clear();
    std::uint64_t skipped = 0;
    for_each_line(*chunk, [&](std::string_view line, std::size_t offset) {
      if (trimmed(line).empty()) return;
      // Files that were joined with `cat` have a byte-order mark where each began.
      const auto fault = rows.add_object(line.starts_with(utf8_mark) ? line.substr(utf8_mark.size()) : line);
      if (!fault) return;
      ++skipped;
      if (reading.options.skip_bad_rows) return;
      throw InvalidData{fmt::format(
          "{}: {}; a JSON file must have one object on each line, or be one list of objects. Fix it, or use "
          "--skip-bad-rows",
          chunks.place_of(offset), *fault)};
    });
    emit_json(rows.roots(), skipped, reading);
  }
}

}  // namespace troupe::datasets
