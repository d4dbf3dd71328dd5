#include "formats/source.hpp"

#include <troupe/datasets/files.hpp>
#include <troupe/runtime/error.hpp>

#include "formats/cells.hpp"
#include "formats/paths.hpp"
#include "formats/records.hpp"

#include <arrow/compute/cast.h>
#include <fmt/core.h>

#include <algorithm>

namespace troupe::datasets {
namespace {

Format format_to_read(const std::string& path, const ReadOptions& options) {
  if (const auto format = options.format ? options.format : format_of(path)) return *format;
  if (InputFile{path}.read_some(0, 4) == "PAR1") return Format::Parquet;
  throw InvalidArgument{
      path + ": its name does not tell its format; give --format parquet, csv, tsv, jsonl, text or tokens"};
}

bool is_table_text(Format format) { return format == Format::Csv || format == Format::Tsv; }

void check_read_options(const std::vector<std::string>& files, const ReadOptions& options) {
  const Dialect& dialect = options.dialect;
  if (options.block_bytes < 16 || options.block_bytes > 1U << 30U) {
    throw InvalidArgument{fmt::format("block_bytes is {}; it must be from 16 to 1 GiB", options.block_bytes)};
  }
  if (dialect.decimal && dialect.decimal != '.' && dialect.decimal != ',') {
    throw InvalidArgument{fmt::format("the decimal mark is '{}'; it must be '.' or ','", *dialect.decimal)};
  }
  if (std::string{'\n', '\r', '\0', dialect.quote.value_or('"')}.find(dialect.delimiter.value_or(',')) !=
      std::string::npos) {
    throw InvalidArgument{"the delimiter cannot be a line end or the quote"};
  }
  for (const auto& [column, type] : options.types) (void)type_named(type);
  std::size_t tables = 0;
  for (const std::string& file : files) tables += is_table_text(format_to_read(file, options)) ? 1 : 0;
  if (dialect != Dialect{} && tables == 0)
    throw InvalidArgument{"a dialect is given, but no file is CSV or TSV"};
}

Part whole_file(const std::string& path, const ReadOptions& options) {
  Part part{path, format_to_read(path, options)};
  if (!is_table_text(part.format)) return part;
  part.layout = csv_layout(part, options.dialect);
  return part;
}

void read_lines(const Reading& reading) {
  RecordChunks chunks{reading.part, reading.options.block_bytes};
  while (const auto chunk = chunks.next()) {
    std::vector<std::string_view> lines;
    for_each_line(*chunk, [&](std::string_view line, std::size_t /*offset*/) {
      if (reading.options.keep_blank_lines || !trimmed(line).empty()) lines.push_back(line);
    });
    reading.emit(batch_of({"text"}, {text_cells(lines, true)}, std::ssize(lines)), 0);
  }
  chunks.report_guesses(reading);
}

void read_token_ids(const Reading& reading) {
  const Part& part = reading.part;
  std::shared_ptr<arrow::io::InputStream> stream = open_unpacked(part.path);
  if (part.begin > 0) {
    const auto file = open_input(part.path);
    must(file->Seek(static_cast<std::int64_t>(part.begin)), part.path);
    stream = file;
  }
  const auto wanted = static_cast<std::int64_t>(reading.options.block_bytes / 2 * 2);
  for (bool more = true; more;) {
    const auto bytes = must(stream->Read(wanted), part.path);
    if (bytes->size() % 2 != 0)
      throw InvalidData{part.path + " has an odd number of bytes, so it cannot hold uint16 token ids"};
    const std::int64_t count = bytes->size() / 2;
    reading.emit(batch_of({"token"}, {std::make_shared<arrow::UInt16Array>(count, bytes)}, count), 0);
    more = part.end == Part::to_the_end && bytes->size() == wanted;
  }
}

/// Gives the columns the types that the options ask for.
Batch with_given_types(const Batch& batch, const Reading& reading) {
  const ReadOptions& options = reading.options;
  if (options.types.empty() && !options.as_text) return batch;
  std::vector<Column> columns = batch->columns();
  for (int i = 0; i < batch->num_columns(); ++i) {
    const auto given = options.types.find(batch->column_name(i));
    if (given == options.types.end() && !options.as_text) continue;
    const Type type = given == options.types.end() ? arrow::utf8() : type_named(given->second);
    columns[i] = type->id() == arrow::Type::STRING
                     ? to_text(columns[i])
                     : must(arrow::compute::Cast(*columns[i], type),
                            fmt::format("{}, column {}", reading.part.path, batch->column_name(i)));
  }
  return batch_of(batch->schema()->field_names(), columns, batch->num_rows());
}

Schema wanted_parquet_schema(const Reading& reading) {
  arrow::FieldVector fields = parquet_schema(reading.part.path)->fields();
  std::erase_if(fields, [&](const auto& field) { return !reading.wants(field->name()); });
  return with_given_types(must(arrow::RecordBatch::MakeEmpty(arrow::schema(fields))), reading)->schema();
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

std::vector<std::string> find_input(const std::vector<std::string>& paths, const ReadOptions& options) {
  if (paths.empty()) throw InvalidArgument{"no file is given to read"};
  std::vector<std::string> entries(paths.size());
  std::ranges::transform(paths, entries.begin(), local_path);
  std::vector<std::string> files = list_files(entries);
  // Spark and its kin leave markers such as _SUCCESS beside their files.
  std::erase_if(files, [&](const std::string& file) {
    return file[file.rfind('/') + 1] == '_' && !format_of(file) && std::ranges::count(entries, file) == 0;
  });
  if (files.empty()) throw NotFound{paths[0] + " holds no data files"};
  for (const std::string& file : files) (void)InputFile{file};  // Refuses pipes and unreadable files.
  check_read_options(files, options);
  return files;
}

Schema first_schema(const std::vector<std::string>& files, const ReadOptions& options) {
  Schema schema;
  for (const std::string& path : files) {
    if (const Part part{path, format_to_read(path, options)}; part.format == Format::Parquet) {
      schema = widen(schema, wanted_parquet_schema({part, options}));
    } else if (!schema || schema->num_fields() == 0) {
      schema = first_rows_schema(path, options);
    }
  }
  // A column that is given a type is there from the start, even if the first file lacks it.
  for (const std::string& name : options.columns) {
    const auto given = options.types.find(name);
    if (given != options.types.end())
      schema = widen(schema, arrow::schema({arrow::field(name, type_named(given->second))}));
  }
  for (const auto& [name, type] : options.types) {
    const bool is_read = options.columns.empty();
    if (is_read && !schema->GetFieldByName(name)) {
      throw InvalidArgument{
          fmt::format("a type is given for \"{}\", but {} has no such column", name, files[0])};
    }
  }
  return schema;
}

void read_part(const Reading& reading) {
  Reading widening = reading;
  widening.emit = [&](const Batch& batch, std::uint64_t skipped) {
    const Batch wide = widen_to(with_given_types(batch, reading), widening.floor);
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
  if (!rest_ && listed_.empty()) {
    if (files_.empty()) return std::nullopt;
    Part file = whole_file(files_.front(), options_);
    files_.pop_front();
    if (file.format == Format::Parquet) {
      std::ranges::copy(parquet_parts(file.path, options_.block_bytes), std::back_inserter(listed_));
    } else if (is_compressed(file.path) ||
               (file.format != Format::Tokens &&
                encoding_of(file.path, InputFile{file.path}.read_some(0, 4096)).unit_bytes > 1)) {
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
  const std::uint64_t bytes =
      options_.block_bytes / 2 * 2 + (part.begin == 0 ? 4 * part.layout.preamble_bytes : 0);
  if (part.begin + bytes < InputFile{part.path}.size()) {
    part.end = part.format == Format::Tokens ? part.begin + bytes : next_record_cut(part, part.begin, bytes);
  }
  rest_->begin = part.end;
  if (part.end == Part::to_the_end) rest_.reset();
  return part;
}

}  // namespace troupe::datasets
