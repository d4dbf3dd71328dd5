#include "formats/source.hpp"

#include <troupe/runtime/error.hpp>

#include "formats/cells.hpp"
#include "formats/inputs.hpp"
#include "formats/json_list.hpp"
#include "formats/paths.hpp"
#include "formats/records.hpp"
#include "formats/token_file.hpp"

#include <arrow/compute/cast.h>
#include <fmt/format.h>

#include <algorithm>
#include <ranges>

namespace troupe::datasets {
namespace {

Part whole_file(const std::string& path, const ReadOptions& options) {
  Part part{path, format_to_read(path, options)};
  if (is_text(part.format)) part.encoding = options.encoding;
  if (is_table_text(part.format)) part.layout = csv_layout(part, options.dialect);
  if (part.format == Format::JsonLines) part.layout.json_list = holds_json_list(part);
  if (part.format == Format::Tokens) part.layout = token_layout(path, options.token_type);
  return part;
}

void read_lines(const Reading& reading) {
  RecordChunks chunks{reading};
  while (const auto chunk = chunks.next()) {
    std::vector<std::string_view> lines;
    for_each_line(*chunk, [&](std::string_view line, std::size_t /*offset*/) {
      if (reading.options.keep_blank_lines || !trimmed(line).empty()) lines.push_back(line);
    });
    reading.emit(batch_of({"text"}, {text_cells(lines, true)}, std::ssize(lines)), 0);
  }
}

Batch with_path_columns(Batch batch, const Reading& reading) {
  if (!reading.options.path_columns) return batch;
  for (const auto& [name, value] : path_values(reading.part.path)) {
    if (!reading.wants(name) || batch->GetColumnByName(name)) continue;
    const std::vector<std::string_view> cells(batch->num_rows(), value);
    batch = must(batch->AddColumn(batch->num_columns(), name, text_cells(cells, false)));
  }
  return batch;
}

Column with_given_type(const Column& column, const std::string& name, const Dialect& dialect,
                       const std::string& subject) {
  const Type type = type_named(name);
  if (type->id() == arrow::Type::STRING) return to_text(column);
  if (!arrow::is_string(column->type_id())) return must(arrow::compute::Cast(*column, type), subject);
  const auto strings = std::static_pointer_cast<arrow::StringArray>(to_text(column));
  std::vector<std::string_view> cells;
  cells.reserve(strings->length());
  for (const std::optional<std::string_view> cell : *strings) cells.push_back(cell.value_or(""));
  return typed_cells(cells, name, dialect, subject);
}

/// Gives a file's batch the further columns and the types that the options ask for.
Batch as_asked(const Batch& read, const Reading& reading) {
  const ReadOptions& options = reading.options;
  Batch batch = with_path_columns(read, reading);
  if (options.types.empty() && !options.as_text) return batch;
  std::vector<Column> columns = batch->columns();
  for (int i = 0; i < batch->num_columns(); ++i) {
    const std::string& name = batch->column_name(i);
    if (const auto given = options.types.find(name); given != options.types.end()) {
      columns[i] = with_given_type(columns[i], given->second, options.dialect,
                                   reading.part.path + ": the column " + name);
    } else if (options.as_text) {
      columns[i] = to_text(columns[i]);
    }
  }
  return batch_of(batch->schema()->field_names(), columns, batch->num_rows());
}

Schema wanted_parquet_schema(const Reading& reading) {
  arrow::FieldVector fields = parquet_schema(reading.part.path)->fields();
  std::erase_if(fields, [&](const auto& field) { return !reading.wants(field->name()); });
  return as_asked(must(arrow::RecordBatch::MakeEmpty(arrow::schema(fields))), reading)->schema();
}

/// Of the first 64 KiB. A bad row there is left for the real reading to report or count.
Schema first_rows_schema(const std::string& path, ReadOptions options) {
  struct Enough : std::exception {};
  options.block_bytes = 1U << 16U;
  options.skip_bad_rows = true;
  const Part part = whole_file(path, options);
  Schema schema;
  try {
    read_part({part, options, nullptr,
               [&](const Batch& batch, std::uint64_t /*skipped*/) {
                 schema = batch->schema();
                 throw Enough{};
               },
               [](const std::string& /*warning*/) {}});
  } catch (const Enough&) {
    return schema;
  }
  return nullptr;
}

}  // namespace

bool Reading::wants(const std::string& column) const {
  return options.columns.empty() || std::ranges::count(options.columns, column) > 0;
}

Schema first_schema(const std::vector<std::string>& files, const ReadOptions& options) {
  std::vector<std::string> named = options.columns;
  if (named.empty()) std::ranges::copy(std::views::keys(options.types), std::back_inserter(named));
  Schema schema;
  const auto is_missing = [&](const std::string& name) { return !schema->GetFieldByName(name); };
  for (const std::string& path : files) {
    const SteadyObjects steady{path};
    if (const Part part{path, format_to_read(path, options)}; part.format == Format::Parquet) {
      schema = widen(schema, wanted_parquet_schema({part, options}));
    } else if (!schema || schema->num_fields() == 0 || std::ranges::any_of(named, is_missing)) {
      schema = widen(schema, first_rows_schema(path, options));
    }
  }
  // A column that is asked for and given a type is there from the start, even if the first rows lack it.
  for (const std::string& name : options.columns) {
    const auto given = options.types.find(name);
    if (given != options.types.end())
      schema = widen(schema, arrow::schema({arrow::field(name, type_named(given->second))}));
  }
  if (const auto lost = std::ranges::find_if(named, is_missing);
      lost != named.end() && options.columns.empty()) {
    throw InvalidArgument{
        fmt::format("a type is given for \"{}\", but the first rows have only the columns: {}", *lost,
                    fmt::join(schema->field_names(), ", "))};
  }
  return schema;
}

bool may_widen(const std::vector<std::string>& files, const ReadOptions& options) {
  Schema first;
  return std::ranges::any_of(files, [&](const std::string& path) {
    const Part part{path, format_to_read(path, options)};
    if (is_table_text(part.format) || part.format == Format::JsonLines) return true;
    const Schema own = part.format == Format::Parquet ? wanted_parquet_schema({part, options})
                                                      : first_rows_schema(path, options);
    if (!first) first = own;
    return !own->Equals(*first);
  });
}

void read_part(const Reading& reading) {
  const SteadyObjects steady{reading.part.path};
  Reading widening = reading;
  widening.emit = [&](const Batch& batch, std::uint64_t skipped) {
    const Batch wide = widen_to(as_asked(batch, reading), widening.floor);
    widening.floor = wide->schema();
    reading.emit(wide, skipped);
  };
  switch (reading.part.format) {
    case Format::Parquet:
      read_parquet(widening);
      break;
    case Format::Csv:
    case Format::Tsv:
      read_csv(widening);
      break;
    case Format::JsonLines:
      read_json_lines(widening);
      break;
    case Format::Text:
      read_lines(widening);
      break;
    case Format::Tokens:
      read_token_ids(widening);
      break;
  }
}

std::optional<Part> PartLister::next() {
  const SteadyObjects steady{rest_ ? rest_->path : (files_.empty() ? "" : files_.front())};
  if (!rest_ && listed_.empty()) {
    if (files_.empty()) return std::nullopt;
    Part file = whole_file(files_.front(), options_);
    files_.pop_front();
    if (file.format == Format::Parquet) {
      std::ranges::copy(parquet_parts(file.path, options_.block_bytes), std::back_inserter(listed_));
    } else if (is_compressed(file.path) || !file.encoding.empty() || file.layout.json_list ||
               (is_text(file.format) &&
                encoding_of(file.path, first_bytes(file.path, 4096)).unit_bytes > 1)) {
      return file;
    } else {
      rest_ = file;
    }
  }
  if (!rest_) {
    Part part = std::move(listed_.front());
    listed_.pop_front();
    return part;
  }
  Part part = *rest_;
  // Decoding never shrinks a preamble to less than a quarter, so this keeps it within the first part.
  const std::uint64_t unit = part.layout.token_bytes;
  const std::uint64_t bytes =
      options_.block_bytes / unit * unit + (part.begin == 0 ? 4 * part.layout.preamble_bytes : 0);
  if (std::cmp_less(part.begin + bytes, must(open_input(part.path)->GetSize(), part.path))) {
    part.end = part.format == Format::Tokens ? part.begin + bytes : next_record_cut(part, part.begin, bytes);
  }
  rest_->begin = part.end;
  if (part.end == Part::to_the_end) rest_.reset();
  return part;
}

}  // namespace troupe::datasets
