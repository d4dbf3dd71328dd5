#include "formats/writer.hpp"

#include <troupe/runtime/error.hpp>

#include "formats/paths.hpp"
#include "formats/render.hpp"
#include "types.hpp"

#include <arrow/extension_type.h>
#include <arrow/ipc/writer.h>
#include <arrow/table.h>
#include <arrow/util/byte_size.h>
#include <arrow/util/io_util.h>
#include <fmt/core.h>
#include <parquet/arrow/writer.h>

#include <algorithm>
#include <array>
#include <cstdio>

namespace troupe::datasets {
namespace {

/// Parquet has no struct without fields; as JSON, such objects come back as they went in. And its
/// dictionaries hold only plain values.
Type as_parquet_holds(const Type& type) {
  const Type values = decoded_type(type);
  if (values->id() == arrow::Type::STRUCT && values->num_fields() == 0) return json_type();
  return values->num_fields() > 0 || values->id() == arrow::Type::EXTENSION ? values : type;
}

class ParquetEncoder final : public Encoder {
 public:
  ParquetEncoder(const Destination& destination, const Schema& schema) : path_{destination.path} {
    parquet::WriterProperties::Builder properties;
    properties.compression(arrow::Compression::SNAPPY);
    if (schema->num_fields() > many_columns) properties.disable_write_page_index();
    writer_ = must(
        parquet::arrow::FileWriter::Open(*with_changed_types(empty_batch(schema), as_parquet_holds)->schema(),
                                         arrow::default_memory_pool(), destination.stream, properties.build(),
                                         parquet::ArrowWriterProperties::Builder{}.store_schema()->build()),
        path_);
  }

  /// A row group costs a few KiB for each column until the file is closed, so small batches wait for more.
  void write(const Batch& batch) override {
    constexpr std::int64_t least_bytes_of_column = 4096;
    waiting_.push_back(with_changed_types(batch, as_parquet_holds));
    waiting_bytes_ += arrow::util::ReferencedBufferSize(*batch).ValueOr(default_block_bytes);
    if (waiting_bytes_ >= least_bytes_of_column * batch->num_columns()) write_row_group();
  }
  void close() override {
    if (!waiting_.empty()) write_row_group();
    if (writer_->schema()->num_fields() > many_columns) release_free_memory();
    must(writer_->Close(), path_);
  }

 private:
  /// A column at a time, so that only one column's pages are in memory.
  void write_row_group() {
    must(writer_->WriteTable(
             *must(arrow::Table::FromRecordBatches(writer_->schema(), std::exchange(waiting_, {})), path_)),
         path_);
    waiting_bytes_ = 0;
  }

  std::string path_;
  std::unique_ptr<parquet::arrow::FileWriter> writer_;
  std::vector<Batch> waiting_;
  std::int64_t waiting_bytes_ = 0;
};

/// An Arrow file has one dictionary for a column, and each block has its own, so the values are spelled out.
class ArrowEncoder final : public Encoder {
 public:
  ArrowEncoder(const Destination& destination, const Schema& schema, bool as_stream)
      : path_{destination.path} {
    const Schema plain = with_changed_types(empty_batch(schema), decoded_type)->schema();
    writer_ = must(as_stream ? arrow::ipc::MakeStreamWriter(destination.stream, plain)
                             : arrow::ipc::MakeFileWriter(destination.stream, plain),
                   path_);
  }

  void write(const Batch& batch) override {
    must(writer_->WriteRecordBatch(*with_changed_types(batch, decoded_type)), path_);
  }
  void close() override { must(writer_->Close(), path_); }

 private:
  std::string path_;
  std::shared_ptr<arrow::ipc::RecordBatchWriter> writer_;
};

class JsonLinesEncoder final : public Encoder {
 public:
  JsonLinesEncoder(Destination destination, const Schema& schema) : destination_{std::move(destination)} {
    warn_of_bytes(*schema);
  }

  void write(const Batch& batch) override {
    must(destination_.stream->Write(to_stored_json_lines(batch)), destination_.path);
  }

 private:
  Destination destination_;
};

/// Arrow's formats ask where they are in their file, which a pipe cannot say.
class StandardOutput final : public arrow::io::OutputStream {
 public:
  using OutputStream::Write;
  arrow::Status Write(const void* data, std::int64_t size) override {
    position_ += size;
    return status_of(size == 0 || std::fwrite(data, size, 1, stdout) == 1);
  }
  arrow::Status Close() override {
    closed_ = true;
    return status_of(std::fflush(stdout) == 0);
  }
  [[nodiscard]] arrow::Result<std::int64_t> Tell() const override { return position_; }
  [[nodiscard]] bool closed() const override { return closed_; }

 private:
  static arrow::Status status_of(bool written) {
    return written ? arrow::Status::OK()
                   : arrow::internal::IOErrorFromErrno(errno, "cannot write standard output");
  }

  std::int64_t position_ = 0;
  bool closed_ = false;
};

std::unique_ptr<Encoder> encoder_for(const Destination& destination, const Schema& schema,
                                     const WriteOptions& options) {
  if (options.format == Format::Parquet) return std::make_unique<ParquetEncoder>(destination, schema);
  if (options.format == Format::JsonLines) return std::make_unique<JsonLinesEncoder>(destination, schema);
  if (options.format != Format::Arrow) return csv_encoder(destination, schema, options);
  const bool as_stream =
      destination.path == standard_output || lower_case(destination.path).ends_with(".arrows");
  return std::make_unique<ArrowEncoder>(destination, schema, as_stream);
}

}  // namespace

void Encoder::warn_of_bytes(const arrow::Schema& schema) {
  const auto is_bytes = [](const arrow::DataType& type) {
    const bool is_wrapped = type.id() == arrow::Type::EXTENSION;
    const Type values = decoded_type(
        is_wrapped ? static_cast<const arrow::ExtensionType&>(type).storage_type() : type.GetSharedPtr());
    return arrow::is_binary(values->id()) || values->id() == arrow::Type::FIXED_SIZE_BINARY;
  };
  for (const Field& field : schema.fields()) {
    if (!holds_type(*field->type(), is_bytes)) continue;
    const bool is_plain = field->type()->num_fields() == 0;
    warnings.insert(
        fmt::format("the bytes in the column {} were written as Base64{}", to_json(field->name()),
                    is_plain ? fmt::format("; --type {}=binary reads them back", field->name()) : ""));
  }
}

void refuse_other_formats(const std::filesystem::path& destination) {
  constexpr auto extensions =
      std::to_array<std::string_view>({".avro", ".bz2", ".db", ".gz", ".h5", ".lz4", ".npy", ".ods", ".orc",
                                       ".pkl", ".sqlite", ".xls", ".xlsx", ".xml", ".xz", ".zip", ".zst"});
  if (std::ranges::count(extensions, lower_case(destination.extension().string())) == 0) return;
  throw InvalidArgument{
      destination.string() +
      ": that format cannot be written; use .parquet, .arrow, .csv, .tsv or .jsonl, which .gz "
      "or .zst may follow"};
}

std::string_view written_extension(Format format) {
  if (format == Format::Parquet) return "parquet";
  if (format == Format::Arrow) return "arrow";
  if (format == Format::Csv) return "csv";
  if (format == Format::Tsv) return "tsv";
  if (format == Format::JsonLines) return "jsonl";
  throw InvalidArgument{"text and token files cannot be written; use Parquet, Arrow, CSV, TSV or JSON Lines"};
}

FileWriter::FileWriter(std::string path, const Schema& schema, const WriteOptions& options)
    : path_{std::move(path)},
      file_{path_ == standard_output ? std::make_shared<StandardOutput>() : create_file(path_)} {
  try {
    packed_ = packed_as_named(file_, path_);
    encoder_ = encoder_for({packed_, path_}, schema, options);
  } catch (...) {
    abandon();
    throw;
  }
}

FileWriter::~FileWriter() { abandon(); }

/// Arrow's streams would finish the file as they are destroyed.
void FileWriter::abandon() {
  if (!file_->closed()) std::ignore = file_->Abort();
}

void FileWriter::write(const Batch& batch) {
  if (batch->num_rows() > 0) encoder_->write(batch);
}

std::set<std::string> FileWriter::finish() {
  encoder_->close();
  must(packed_->Close(), path_);
  if (path_ != standard_output) sync_to_disk(path_);
  return encoder_->warnings;
}

}  // namespace troupe::datasets
