#include "formats/writer.hpp"

#include <troupe/runtime/error.hpp>

#include "columns.hpp"
#include "formats/paths.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <parquet/arrow/writer.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <random>
#include <utility>

namespace troupe::datasets {
namespace {

bool would_run_as_formula(std::string_view text) {
  if (text.empty() || std::string_view{"=+-@\t\r"}.find(text[0]) == std::string_view::npos) return false;
  const bool is_signed = text[0] == '+' || text[0] == '-';
  return !is_signed || text.find_first_not_of("0123456789.,", 1) != std::string_view::npos;
}

bool has_empty_struct(const arrow::DataType& type) {
  return (type.id() == arrow::Type::STRUCT && type.num_fields() == 0) ||
         std::ranges::any_of(type.fields(),
                             [](const auto& field) { return has_empty_struct(*field->type()); });
}

}  // namespace

void refuse_other_formats(const std::filesystem::path& destination) {
  constexpr auto extensions = std::to_array<std::string_view>(
      {".arrow", ".avro", ".bz2", ".db", ".feather", ".gz", ".h5", ".lz4", ".npy", ".ods", ".orc", ".pkl",
       ".sqlite", ".xls", ".xlsx", ".xml", ".xz", ".zip", ".zst"});
  if (std::ranges::count(extensions, lower_case(destination.extension().string())) == 0) return;
  throw InvalidArgument{
      destination.string() +
      ": that format cannot be written; use .parquet, .csv, .tsv or .jsonl, which .gz or .zst may follow"};
}

std::string_view written_extension(Format format) {
  if (format == Format::Parquet) return "parquet";
  if (format == Format::Csv) return "csv";
  if (format == Format::Tsv) return "tsv";
  if (format == Format::JsonLines) return "jsonl";
  throw InvalidArgument{"text and token files cannot be written; use Parquet, CSV, TSV or JSON Lines"};
}

FileWriter::FileWriter(std::string path, const Schema& schema, const WriteOptions& options)
    : path_{std::move(path)},
      options_{options},
      delimiter_{options.format == Format::Tsv ? '\t' : ','},
      stream_{open_output(path_)} {
  if (options.format == Format::Parquet) {
    arrow::FieldVector fields = schema->fields();
    for (int i = 0; i < schema->num_fields(); ++i) {
      if (!has_empty_struct(*fields[i]->type())) continue;
      hollow_columns_.push_back(i);
      fields[i] = fields[i]->WithType(arrow::utf8());
      warnings_.push_back("Parquet cannot hold an object that never has a key, so the column " +
                          fields[i]->name() + " was written as JSON text");
    }
    parquet_ = must(parquet::arrow::FileWriter::Open(
                        arrow::Schema{fields, schema->metadata()}, arrow::default_memory_pool(), stream_,
                        parquet::WriterProperties::Builder{}.compression(arrow::Compression::SNAPPY)->build(),
                        parquet::ArrowWriterProperties::Builder{}.store_schema()->build()),
                    path_);
  } else if (options.format != Format::JsonLines && schema->num_fields() > 0) {
    std::string header;
    for (const auto& field : schema->fields()) append_cell(header, field->name(), true);
    header.back() = '\n';
    must(stream_->Write(header), path_);
  }
}

FileWriter::~FileWriter() = default;

void FileWriter::append_cell(std::string& line, std::string_view text, bool is_text) {
  const bool guard = is_text && !options_.verbatim && would_run_as_formula(text);
  if (guard && !std::exchange(guarded_formula_, true)) {
    warnings_.emplace_back(
        "text that a spreadsheet would run as a formula was written with a leading '; --verbatim writes it "
        "as it is");
  }
  // Any delimiter is quoted, so that no reader can mistake which one the file has.
  const bool quoted = text.empty() || text.find_first_of(",;\t|\"\n\r") != std::string_view::npos;
  if (quoted) line += '"';
  if (guard) line += '\'';
  for (const char letter : text) line.append(letter == '"' ? 2 : 1, letter);
  if (quoted) line += '"';
  line += delimiter_;
}

void FileWriter::write(const Batch& batch) {
  if (batch->num_rows() == 0) return;
  if (parquet_) {
    Batch rows = batch;
    for (const int i : hollow_columns_)
      rows = must(rows->SetColumn(i, parquet_->schema()->field(i), to_text(rows->column(i))));
    must(parquet_->NewBufferedRowGroup(), path_);
    must(parquet_->WriteRecordBatch(*rows), path_);
    return;
  }
  if (options_.format == Format::JsonLines) {
    must(stream_->Write(to_json_lines(batch)), path_);
    return;
  }
  std::vector<std::pair<std::shared_ptr<arrow::StringArray>, bool>> columns;
  for (const Column& column : batch->columns()) {
    const bool is_number = arrow::is_numeric(column->type_id()) || arrow::is_decimal(column->type_id());
    columns.emplace_back(std::static_pointer_cast<arrow::StringArray>(to_text(column)), !is_number);
  }
  std::string lines;
  for (std::int64_t row = 0; row < batch->num_rows() && !columns.empty(); ++row) {
    bool blank = true;
    for (const auto& [cells, is_text] : columns) {
      if (cells->IsNull(row)) {
        lines += delimiter_;
      } else {
        append_cell(lines, cells->GetView(row), is_text);
        blank = blank && trimmed(cells->GetView(row)).empty();
      }
    }
    if (blank && !std::exchange(wrote_blank_row_, true)) {
      warnings_.emplace_back(
          "rows without any value were written, which reading CSV or TSV skips; Parquet and JSON Lines keep "
          "them");
    }
    lines.back() = '\n';
  }
  must(stream_->Write(lines), path_);
}

std::vector<std::string> FileWriter::finish() {
  if (parquet_) must(parquet_->Close(), path_);
  must(stream_->Close(), path_);
  sync_to_disk(path_);
  return warnings_;
}

Staging::Staging(std::filesystem::path destination) : destination_{std::move(destination)} {
  if (!destination_.has_filename()) destination_ = destination_.parent_path();
  const PathKind kind = kind_of_path(destination_);
  if (kind != PathKind::Missing && (kind != PathKind::Folder || !names_in_folder(destination_).empty())) {
    throw AlreadyExists{destination_.string() + " already exists; remove it, or choose another name"};
  }
  std::random_device random;
  folder_ = destination_.parent_path() / fmt::format(".troupe-partial-{:08x}{:08x}", random(), random());
  make_folder(folder_);
}

Staging::~Staging() { remove_folder(folder_); }

void Staging::publish(const std::filesystem::path& staged) const {
  sync_to_disk(staged);
  if (kind_of_path(destination_) == PathKind::File)
    throw AlreadyExists{destination_.string() + " appeared while it was being written"};
  move_path(staged, destination_);
  sync_to_disk(destination_.parent_path());
}

}  // namespace troupe::datasets
