#include <troupe/runtime/error.hpp>

#include "formats/parquet_depth.hpp"
#include "formats/parquet_row_groups.hpp"
#include "formats/paths.hpp"
#include "types.hpp"

#include <arrow/table.h>
#include <arrow/util/key_value_metadata.h>
#include <parquet/arrow/reader.h>
#include <parquet/column_reader.h>
#include <parquet/file_reader.h>
#include <parquet/metadata.h>
#include <parquet/schema.h>
#include <nlohmann/json.hpp>

#include <algorithm>

namespace troupe::datasets {
namespace {

std::unique_ptr<parquet::arrow::FileReader> open_parquet(
    const std::string& path, arrow::TimeUnit::type int96_unit = arrow::TimeUnit::NANO) {
  parquet::ReaderProperties pages;
  pages.enable_buffered_stream();
  pages.set_buffer_size(1 << 14);
  parquet::ArrowReaderProperties columns{false};
  columns.set_pre_buffer(false);
  columns.set_coerce_int96_timestamp_unit(int96_unit);
  parquet::arrow::FileReaderBuilder builder;
  const auto file = open_seekable(path);
  require_shallow_schema(*file, path);
  must(builder.Open(file, pages), path + " is cut short, or is no Parquet file");
  return must(builder.properties(columns)->Build(), path);
}

/// Pandas keeps an index of evenly spaced numbers in the file's metadata alone.
struct RangeIndex {
  std::string name;
  std::int64_t start = 0;
  std::int64_t step = 1;

  [[nodiscard]] Batch added_to(const Batch& batch, const std::vector<std::int64_t>& rows) const {
    std::vector<std::int64_t> values(rows.size());
    std::ranges::transform(rows, values.begin(), [&](std::int64_t row) { return start + row * step; });
    return must(batch->AddColumn(batch->num_columns(), name, column_of(std::move(values))));
  }
};

/// An index without a name only counts the rows, and one of another length belongs to other rows.
std::optional<RangeIndex> named_range_index(const parquet::FileMetaData& file) try {
  const auto& metadata = file.key_value_metadata();
  if (!metadata || !metadata->Contains("pandas")) return std::nullopt;
  const auto pandas = nlohmann::json::parse(must(metadata->Get("pandas")));
  const auto& index = pandas.at("index_columns").at(0);
  const RangeIndex range{index.at("name"), index.at("start"), index.at("step")};
  const __int128_t beyond =
      range.start + __int128_t{range.step} * file.num_rows() - index.at("stop").get<std::int64_t>();
  const bool fits = range.step > 0 ? beyond >= 0 && beyond < range.step : beyond <= 0 && beyond > range.step;
  return fits && file.schema()->group_node()->FieldIndex(range.name) < 0 ? std::optional{range}
                                                                         : std::nullopt;
} catch (const nlohmann::json::exception&) {  // The index is a column already, or has no name.
  return std::nullopt;
}

/// Spark and Hive write times as INT96. Arrow turns those into nanoseconds, which wrap round before 1678 and
/// after 2261, so a fragment that has such a time is read in microseconds.
bool needs_microseconds(parquet::ParquetFileReader& file, const std::vector<int>& groups,
                        const std::vector<int>& leaves, const std::string& path) try {
  constexpr std::int64_t most_days = INT64_MAX / parquet::kNanosecondsPerDay - 1;
  constexpr std::int64_t batch_size = 4096;
  bool is_distant = false;
  bool is_fine = false;
  for (const int leaf : leaves) {
    if (file.metadata()->schema()->Column(leaf)->physical_type() != parquet::Type::INT96) continue;
    std::vector<parquet::Int96> times(batch_size);
    std::vector<std::int16_t> definitions(batch_size);
    std::vector<std::int16_t> repetitions(batch_size);
    for (const int group : groups) {
      const auto column = std::static_pointer_cast<parquet::Int96Reader>(file.RowGroup(group)->Column(leaf));
      std::int64_t count = 0;
      while (column->ReadBatch(batch_size, definitions.data(), repetitions.data(), times.data(), &count) >
             0) {
        for (const parquet::Int96& time : std::span{times}.first(count)) {
          is_distant = is_distant || std::abs(time.value[2] - parquet::kJulianToUnixEpochDays) > most_days;
          is_fine = is_fine || parquet::DecodeInt96Timestamp(time).nanoseconds % 1000 != 0;
        }
      }
    }
  }
  if (is_distant && is_fine)
    throw InvalidData{
        path + " has times with nanoseconds, and times outside the years 1678 to 2261; no type holds both"};
  return is_distant;
} catch (const parquet::ParquetException& error) {
  throw InvalidData{path + ": " + error.what()};
}

/// Each column's reader has several buffers. A table with many short columns needs less memory if it is read
/// whole, some columns at a time.
class ParquetRows {
 public:
  ParquetRows(parquet::arrow::FileReader& file, const RowSelection& selection, const std::vector<int>& leaves,
              const std::string& path)
      : file_{file}, path_{path} {
    constexpr std::int64_t reader_bytes = 16 << 10;
    const parquet::SchemaDescriptor& layout = *file.parquet_reader()->metadata()->schema();
    if (leaves.size() <= many_columns || selection.groups.empty() ||
        selection.bytes > reader_bytes * layout.num_columns()) {
      batches_ = must(file.GetRecordBatchReader(selection.groups, leaves), path);
      schema = batches_->schema()->RemoveMetadata();
      return;
    }
    arrow::FieldVector fields;
    std::vector<Column> columns;
    for (auto first = leaves.begin(), end = first; first != leaves.end(); first = end) {
      end += std::min<std::ptrdiff_t>(many_columns, leaves.end() - end);
      while (end != leaves.end() && layout.GetColumnRoot(*end) == layout.GetColumnRoot(end[-1])) ++end;
      const Batch some =
          must(must(file.ReadRowGroups(selection.groups, {first, end}), path)->CombineChunksToBatch(), path);
      std::ranges::copy(some->schema()->fields(), std::back_inserter(fields));
      std::ranges::copy(some->columns(), std::back_inserter(columns));
    }
    schema = arrow::schema(fields);
    release_free_memory();
    whole_ = arrow::RecordBatch::Make(schema, columns[0]->length(), columns);
  }

  /// The next so many rows. Arrow gives them in several batches if one would have over 2 GiB of text.
  std::vector<Batch> next(std::int64_t rows) {
    if (rows == 0) return {empty_batch(schema)};
    if (schema->num_fields() == 0) return {batch_of({}, {}, rows)};
    file_.set_batch_size(rows);
    std::vector<Batch> slices;
    for (std::int64_t left = rows; left > 0; left -= slices.back()->num_rows()) {
      const Batch slice =
          whole_ ? whole_->Slice(std::exchange(given_, given_ + left), left) : must(batches_->Next(), path_);
      if (!slice || slice->num_rows() == 0 || slice->num_rows() > left)
        throw InvalidData{path_ + " has other rows than its footer says"};
      slices.push_back(whole_ ? slice : slice->ReplaceSchemaMetadata(nullptr));
    }
    return slices;
  }

  Schema schema;

 private:
  parquet::arrow::FileReader& file_;
  const std::string& path_;
  std::unique_ptr<arrow::RecordBatchReader> batches_;
  Batch whole_;
  std::int64_t given_ = 0;
};

}  // namespace

Schema parquet_schema(const std::string& path) {
  Schema schema;
  const auto reader = open_parquet(path);
  must(reader->GetSchema(&schema), path);
  if (const auto index = named_range_index(*reader->parquet_reader()->metadata()))
    schema = must(schema->AddField(schema->num_fields(), arrow::field(index->name, arrow::int64())));
  return schema->RemoveMetadata();
}

std::vector<FileFragment> parquet_parts(const std::string& path, std::uint64_t block_bytes) {
  const auto metadata = open_parquet(path)->parquet_reader()->metadata();
  const bool divisible = !is_compressed(path);
  std::vector<FileFragment> fragments{{path, Format::Parquet, 0, 0}};
  std::uint64_t bytes = 0;
  for (int group = 0; group < metadata->num_row_groups(); ++group) {
    if (bytes >= block_bytes && divisible) {
      fragments.push_back({path, Format::Parquet, fragments.back().end, fragments.back().end});
      bytes = 0;
    }
    bytes += bytes_when_read(*metadata->RowGroup(group));
    ++fragments.back().end;
  }
  return fragments;
}

void read_parquet(const Reading& reading) {
  const std::string& path = reading.fragment.path;
  auto reader = open_parquet(path);
  const auto metadata = reader->parquet_reader()->metadata();
  std::vector<int> leaves;
  for (int leaf = 0; leaf < metadata->num_columns(); ++leaf) {
    if (reading.wants(metadata->schema()->GetColumnRoot(leaf)->name())) leaves.push_back(leaf);
  }
  const std::optional<RangeIndex> index = named_range_index(*metadata);
  const RowSelection selection = select_rows(reading, *reader);
  if (needs_microseconds(*reader->parquet_reader(), selection.groups, leaves, path))
    reader = open_parquet(path, arrow::TimeUnit::MICRO);
  ParquetRows source{*reader, selection, leaves, path};
  std::int64_t begin = selection.first;
  do {
    std::int64_t rows = 0;
    selection.for_each_span_of_block(begin, [&](std::int64_t from, std::int64_t to) { rows += to - from; });
    std::vector<Batch> slices = source.next(rows);
    if (index && reading.wants(index->name)) {
      std::vector<std::int64_t> numbers;
      selection.for_each_span_of_block(begin, [&](std::int64_t from, std::int64_t to) {
        while (from < to) numbers.push_back(from++);
      });
      slices = {index->added_to(concatenate(std::move(slices)), numbers)};
    }
    for (const Batch& slice : slices) reading.emit(slice, 0);
    begin += selection.block_rows;
  } while (begin < selection.end);
}

}  // namespace troupe::datasets
