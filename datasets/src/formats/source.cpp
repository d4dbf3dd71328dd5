#include "formats/source.hpp"

#include <troupe/runtime/error.hpp>

#include "formats/cells.hpp"
#include "formats/inputs.hpp"
#include "formats/json_columns.hpp"
#include "formats/json_list.hpp"
#include "formats/paths.hpp"
#include "formats/records.hpp"
#include "formats/token_file.hpp"
#include "formats/type_names.hpp"
#include "types.hpp"

#include <arrow/array/builder_binary.h>
#include <arrow/compute/cast.h>
#include <fmt/format.h>

#include <algorithm>
#include <ranges>

namespace troupe::datasets {
namespace {

bool are_all_json(const std::vector<std::string>& files, const ReadOptions& options) {
  return std::ranges::all_of(
      files, [&](const std::string& file) { return format_to_read(file, options) == Format::JsonLines; });
}

Part whole_file(const std::string& path, const ReadOptions& options, bool only_json) {
  Part part{path, format_to_read(path, options)};
  if (is_text(part.format)) part.encoding = options.encoding;
  if (is_table_text(part.format)) part.layout = csv_layout(part, options.dialect);
  if (part.format == Format::JsonLines)
    part.layout = {.json_list = holds_json_list(part), .beside_other_formats = !only_json};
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

std::vector<std::string_view> cells_of_text(const Column& strings) {
  std::vector<std::string_view> cells;
  cells.reserve(strings->length());
  for (const std::optional<std::string_view> cell : static_cast<const arrow::StringArray&>(*strings)) {
    cells.push_back(cell && cell->empty() ? "" : cell.value_or(std::string_view{}));
  }
  return cells;
}

Column with_given_type(const Column& column, const std::string& name, const Dialect& dialect,
                       const std::string& subject) {
  const Type type = type_named(name);
  if (column->type()->Equals(type)) return column;
  if (is_json(*type)) return widen_column(column, type);
  if (type->id() == arrow::Type::STRING) return unquoted_text(column);
  // By way of their digits, a fraction that a decimal would round is refused.
  const bool by_digits = arrow::is_decimal(type->id()) || arrow::is_decimal(column->type_id());
  if (!is_text_type(*column->type()) && !is_json(*column->type()) && !by_digits)
    return must(arrow::compute::Cast(*column, type), subject);
  const Column strings = unquoted_text(column);
  return typed_cells(cells_of_text(strings), name,
                     is_text_type(*column->type()) ? dialect : Dialect{.decimal = '.'}, subject);
}

/// The readers of CSV and JSON do this themselves, before they infer a type.
Column without_null_words(const Column& column, const std::vector<std::string>& words) {
  if (words.empty() || !is_text_type(*column->type())) return column;
  const Column strings = to_text(column);
  std::vector<std::string_view> cells = cells_of_text(strings);
  std::ranges::replace_if(
      cells, [&](std::string_view cell) { return std::ranges::count(words, cell) > 0; }, std::string_view{});
  return coerce_cells(cells, arrow::utf8(), {});
}

/// The type that a manifest above the file gives a partition's column.
std::optional<std::string> partition_type(const Reading& reading, const std::string& column) {
  for (const auto& [folder, types] : reading.options.partitions) {
    if (reading.part.path.starts_with(folder) && types.contains(column)) return types.at(column);
  }
  return std::nullopt;
}

Batch with_path_columns(Batch batch, const Reading& reading) {
  const ReadOptions& options = reading.options;
  if (!options.path_columns && options.partitions.empty()) return batch;
  const auto values = path_values(reading.part.path);
  for (auto own = values.begin(); own != values.end(); ++own) {
    const std::string& name = own->first;
    const std::optional<std::string> type = partition_type(reading, name);
    const bool comes_again =
        std::any_of(own + 1, values.end(), [&](const auto& below) { return below.first == name; });
    if ((type ? comes_again : !options.path_columns) || !reading.wants(name) || batch->GetColumnByName(name))
      continue;
    Column column = must(arrow::MakeArrayFromScalar(
        own->second ? arrow::StringScalar{*own->second} : arrow::StringScalar{}, 1));
    if (type && !options.as_text && !options.types.contains(name))
      column = with_given_type(column, *type, {.decimal = '.'}, reading.part.path + ": the folder " + name);
    const Batch repeated =
        take(batch_of({name}, {column}, 1), column_of(std::vector<std::int64_t>(batch->num_rows())));
    batch = must(batch->AddColumn(batch->num_columns(), name, repeated->column(0)));
  }
  return batch;
}

/// Gives a file's batch the further columns and the types that the options ask for.
Batch as_asked(const Batch& read, const Reading& reading) {
  const ReadOptions& options = reading.options;
  Batch batch = with_path_columns(read, reading);
  const bool has_null_words = !options.dialect.nulls.empty() && !is_table_text(reading.part.format) &&
                              reading.part.format != Format::JsonLines;
  if (options.types.empty() && !options.as_text && !has_null_words) return batch;
  std::vector<Column> columns = batch->columns();
  for (int i = 0; i < batch->num_columns(); ++i) {
    const std::string& name = batch->column_name(i);
    if (has_null_words) columns[i] = without_null_words(columns[i], options.dialect.nulls);
    if (const auto given = options.types.find(name); given != options.types.end()) {
      columns[i] = with_given_type(columns[i], given->second, options.dialect,
                                   reading.part.path + ": the column " + name);
    } else if (options.as_text) {
      columns[i] = unquoted_text(columns[i]);
    }
  }
  return batch_of(batch->schema()->field_names(), columns, batch->num_rows());
}

/// Of a file in a format that `has_schema`.
Schema wanted_schema(const Reading& reading) {
  const Part& file = reading.part;
  arrow::FieldVector fields =
      (file.format == Format::Parquet ? parquet_schema : arrow_schema)(file.path)->fields();
  std::erase_if(fields, [&](const auto& field) { return !reading.wants(field->name()); });
  Schema schema = arrow::schema(fields);
  for (const Field& field : fields) {
    if (schema->GetFieldIndex(field->name()) < 0)
      throw InvalidData{fmt::format("{} has two columns called \"{}\"", file.path, field->name())};
  }
  return as_asked(empty_batch(schema), reading)->schema();
}

/// Of the first 64 KiB. A bad row there is left for the real reading to report or count.
Schema first_rows_schema(const Part& file, ReadOptions options, const Schema& floor, TypeHistory& history) {
  struct Enough : std::exception {};
  options.block_bytes = 1U << 16U;
  options.skip_bad_rows = true;
  Schema schema;
  try {
    read_part({file, options, floor,
               [&](const Batch& batch, std::uint64_t /*skipped*/) {
                 schema = batch->schema();
                 throw Enough{};
               },
               [](const std::string& /*warning*/) {},
               [&](const TypeNote& note) { history.take_note(note, file.path); }});
  } catch (const Enough&) {
    return schema;
  }
  return nullptr;
}

/// A file with a schema says most about a column's type, and JSON, which has no times, says least.
int rank_as_witness(Format format) {
  if (has_schema(format)) return 0;
  return format == Format::JsonLines ? 2 : 1;
}

/// The columns of `schema`, in the order in which the files first have them.
Schema in_order_of_files(const Schema& schema, const std::map<std::size_t, std::vector<std::string>>& names) {
  arrow::FieldVector fields;
  std::set<std::string_view> placed;
  for (const auto& [file, own] : names) {
    for (const std::string& name : own) {
      if (placed.insert(name).second) fields.push_back(schema->GetFieldByName(name));
    }
  }
  return arrow::schema(fields);
}

/// Looks at each schema, and at the first rows of one file of each other format. It looks at more for as long
/// as `is_incomplete`.
Schema witnessed_schema(const std::vector<std::string>& files, const ReadOptions& options,
                        TypeHistory& history, const std::function<bool(const Schema&)>& is_incomplete) {
  std::vector<std::pair<std::size_t, Format>> witnesses;
  witnesses.reserve(files.size());
  for (const std::string& path : files)
    witnesses.emplace_back(witnesses.size(), format_to_read(path, options));
  std::ranges::sort(witnesses, {},
                    [](const auto& file) { return std::pair{rank_as_witness(file.second), file.first}; });
  const bool only_json = are_all_json(files, options);
  Schema schema;
  std::set<Format> heard;
  std::map<std::size_t, std::vector<std::string>> names;
  for (const auto& [index, format] : witnesses) {
    const std::string& path = files[index];
    if (!has_schema(format) && heard.contains(format) && !is_incomplete(schema)) continue;
    const SteadyObjects steady{path};
    Schema own;
    if (has_schema(format)) {
      own = wanted_schema({Part{path, format}, options});
      schema = history.widen_by(schema, own, path);
    } else {
      const Part file = whole_file(path, options, only_json);
      TypeHistory unheard;
      own = first_rows_schema(file, options, nullptr, schema ? unheard : history);
      schema =
          history.widen_by(schema, schema ? first_rows_schema(file, options, schema, history) : own, path);
    }
    if (own && own->num_fields() > 0) heard.insert(format);
    if (own) names[index] = own->field_names();
  }
  return schema ? in_order_of_files(schema, names) : schema;
}

}  // namespace

bool Reading::wants(const std::string& column) const {
  return options.columns.empty() || std::ranges::count(options.columns, column) > 0;
}

Batch Reading::wanted_columns(const Batch& batch) const {
  if (options.columns.empty()) return batch;
  std::vector<std::string> names = batch->schema()->field_names();
  std::erase_if(names, [&](const std::string& name) { return !wants(name); });
  return select_columns(batch, names);
}

Batch path_row(const std::string& file, const ReadOptions& options) {
  return as_asked(batch_of({}, {}, 1), {Part{file}, options});
}

Schema first_schema(const std::vector<std::string>& files, const ReadOptions& options) {
  TypeHistory silent;
  return first_schema(files, options, silent);
}

Schema first_schema(const std::vector<std::string>& files, const ReadOptions& options, TypeHistory& history) {
  std::vector<std::string> named = options.columns;
  if (named.empty()) std::ranges::copy(std::views::keys(options.types), std::back_inserter(named));
  Schema schema = witnessed_schema(files, options, history, [&](const Schema& so_far) {
    return std::ranges::any_of(named, [&](const std::string& name) { return !so_far->GetFieldByName(name); });
  });
  const auto is_missing = [&](const std::string& name) { return !schema->GetFieldByName(name); };
  if (schema && schema->num_fields() > many_columns) release_free_memory();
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
    const Schema own =
        has_schema(part.format) ? wanted_schema({part, options}) : first_schema({path}, options);
    if (!first) first = own;
    return !own->Equals(*first);
  });
}

void read_part(const Reading& reading) {
  const SteadyObjects steady{reading.part.path};
  Reading widening = reading;
  widening.emit = [&](const Batch& batch, std::uint64_t skipped) {
    const Batch own = as_asked(batch, reading);
    const Batch wide = widen_to(own, widening.floor);
    for (const Field& field : own->schema()->fields()) {
      if (wide != own && falls_to_text(field->type(), type_in(wide->schema(), field->name())))
        reading.note({TypeNote::OtherType, field->name(), field->type()->ToString()});
    }
    widening.floor = wide->schema();
    reading.emit(wide, skipped);
  };
  switch (reading.part.format) {
    case Format::Parquet:
      read_parquet(widening);
      break;
    case Format::Arrow:
      read_arrow(widening);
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

PartLister::PartLister(const std::vector<std::string>& files, ReadOptions options)
    : files_{files.begin(), files.end()},
      options_{std::move(options)},
      only_json_{are_all_json(files, options_)} {}

std::optional<Part> PartLister::next() {
  const SteadyObjects steady{rest_ ? rest_->path : (files_.empty() ? "" : files_.front())};
  if (!rest_ && listed_.empty()) {
    if (files_.empty()) return std::nullopt;
    Part file = whole_file(files_.front(), options_, only_json_);
    files_.pop_front();
    if (has_schema(file.format)) {
      const auto parts_of = file.format == Format::Parquet ? parquet_parts : arrow_parts;
      std::ranges::copy(parts_of(file.path, options_.block_bytes), std::back_inserter(listed_));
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
