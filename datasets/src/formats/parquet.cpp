#include <troupe/runtime/error.hpp>

#include "columns.hpp"
#include "formats/parquet_depth.hpp"
#include "formats/part.hpp"
#include "formats/paths.hpp"

#include <arrow/io/memory.h>
#include <parquet/arrow/reader.h>
#include <parquet/file_reader.h>
#include <parquet/metadata.h>
#include <parquet/schema.h>
#include <parquet/size_statistics.h>

#include <algorithm>

namespace troupe::datasets {
namespace {

/// Parquet is read from its end, so a file that is compressed as a whole is unpacked into memory.
std::shared_ptr<arrow::io::RandomAccessFile> open_seekable(const std::string& path) {
  if (!is_compressed(path)) return open_input(path);
  constexpr std::int64_t small = std::int64_t{16} << 20U;
  std::shared_ptr<arrow::Buffer> bytes = must(open_unpacked(path)->Read(small), path);
  if (bytes->size() == small) bytes = must(open_unpacked(path)->Read(unpacked_size(path, 1)), path);
  return std::make_shared<arrow::io::BufferReader>(std::move(bytes));
}

std::unique_ptr<parquet::arrow::FileReader> open_parquet(const std::string& path) {
  parquet::ReaderProperties pages;
  pages.enable_buffered_stream();
  pages.set_buffer_size(1 << 16);
  parquet::ArrowReaderProperties columns{false};
  columns.set_pre_buffer(false);
  parquet::arrow::FileReaderBuilder builder;
  const auto file = open_seekable(path);
  require_shallow_schema(*file, path);
  must(builder.Open(file, pages), path + " is cut short, or is no Parquet file");
  return must(builder.properties(columns)->Build(), path);
}

/// Dictionary pages make a row group look smaller than it is once read, so a value counts as 8 bytes at
/// least.
std::int64_t bytes_when_read(const parquet::RowGroupMetaData& group) {
  std::int64_t bytes = 1;
  for (int i = 0; i < group.num_columns(); ++i) {
    const auto column = group.ColumnChunk(i);
    const auto sizes = column->size_statistics();
    const std::int64_t text = sizes ? sizes->unencoded_byte_array_data_bytes.value_or(0) : 0;
    bytes += std::max({column->total_uncompressed_size(), column->num_values() * 8, text});
  }
  return bytes;
}

}  // namespace

Schema parquet_schema(const std::string& path) {
  Schema schema;
  must(open_parquet(path)->GetSchema(&schema), path);
  return schema->RemoveMetadata();
}

std::vector<Part> parquet_parts(const std::string& path, std::uint64_t block_bytes) {
  const auto metadata = open_parquet(path)->parquet_reader()->metadata();
  const bool divisible = !is_compressed(path);
  std::vector<Part> parts{{path, Format::Parquet, 0, 0}};
  std::uint64_t bytes = 0;
  for (int group = 0; group < metadata->num_row_groups(); ++group) {
    if (bytes >= block_bytes && divisible) {
      parts.push_back({path, Format::Parquet, parts.back().end, parts.back().end});
      bytes = 0;
    }
    bytes += bytes_when_read(*metadata->RowGroup(group));
    ++parts.back().end;
  }
  return parts;
}

void read_parquet(const Reading& reading) {
  const std::string& path = reading.part.path;
  const auto reader = open_parquet(path);
  const auto metadata = reader->parquet_reader()->metadata();
  std::vector<int> leaves;
  for (int leaf = 0; leaf < metadata->num_columns(); ++leaf) {
    if (reading.wants(metadata->schema()->GetColumnRoot(leaf)->name())) leaves.push_back(leaf);
  }
  std::vector<int> groups;
  std::int64_t rows = 0;
  std::int64_t bytes = 0;
  for (auto group = static_cast<int>(reading.part.begin); std::cmp_less(group, reading.part.end); ++group) {
    if (group >= metadata->num_row_groups()) throw InvalidData{path + " changed while it was being read"};
    groups.push_back(group);
    rows += metadata->RowGroup(group)->num_rows();
    bytes += bytes_when_read(*metadata->RowGroup(group));
  }
  const std::int64_t blocks = bytes / static_cast<std::int64_t>(reading.options.block_bytes) + 1;
  reader->set_batch_size(rows / blocks + 1);
  const auto batches = must(reader->GetRecordBatchReader(groups, leaves), path);
  if (rows == 0) {
    reading.emit(must(arrow::RecordBatch::MakeEmpty(batches->schema()->RemoveMetadata())), 0);
    return;
  }
  while (const Batch batch = must(batches->Next(), path))
    reading.emit(batch->ReplaceSchemaMetadata(nullptr), 0);
}

}  // namespace troupe::datasets
