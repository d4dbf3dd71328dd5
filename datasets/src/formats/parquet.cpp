#include <troupe/runtime/error.hpp>

#include "expressions/evaluation.hpp"
#include "formats/parquet_depth.hpp"
#include "formats/part.hpp"
#include "formats/paths.hpp"
#include "types.hpp"

#include <arrow/array/builder_base.h>
#include <arrow/scalar.h>
#include <arrow/util/key_value_metadata.h>
#include <parquet/arrow/reader.h>
#include <parquet/file_reader.h>
#include <parquet/metadata.h>
#include <parquet/schema.h>
#include <parquet/size_statistics.h>
#include <parquet/statistics.h>
#include <nlohmann/json.hpp>

#include <algorithm>

namespace troupe::datasets {
namespace {

std::unique_ptr<parquet::arrow::FileReader> open_parquet(const std::string& path) {
  parquet::ReaderProperties pages;
  pages.enable_buffered_stream();
  pages.set_buffer_size(1 << 14);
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

/// What a row group's statistics say of a column, if the filter sees its values as the file has them.
std::optional<ColumnRange> range_in_group(const Reading& reading, const arrow::Schema& schema,
                                          const parquet::RowGroupMetaData& group, const std::string& name) {
  const Field field = schema.GetFieldByName(name);
  const int leaf = group.schema()->ColumnIndex(name);
  const ReadOptions& options = reading.options;
  if (!field || leaf < 0 || field->type()->num_fields() > 0 || options.as_text ||
      options.types.contains(name) || !options.dialect.nulls.empty() ||
      !widen(type_in(reading.floor, name), field->type())->Equals(field->type()))
    return std::nullopt;
  const auto statistics = group.ColumnChunk(leaf)->statistics();
  if (!statistics) return std::nullopt;
  const bool counted = statistics->HasNullCount();
  ColumnRange range{.may_be_null = !counted || statistics->null_count() > 0,
                    .may_have_value = !counted || statistics->null_count() < group.num_rows()};
  std::shared_ptr<arrow::Scalar> least;
  std::shared_ptr<arrow::Scalar> greatest;
  if (!statistics->HasMinMax() || !parquet::arrow::StatisticsAsScalars(*statistics, &least, &greatest).ok())
    return range;
  const auto builder = must(arrow::MakeBuilder(least->type));
  must(builder->AppendScalars({least, greatest}));
  const Type type = decoded_type(field->type());
  if (Column bounds = widen_column(must(builder->Finish()), type); bounds->type()->Equals(type))
    range.bounds = std::move(bounds);
  return range;
}

/// Which rows of a part's row groups are read. Blocks end at the same rows whichever groups are skipped.
struct RowSelection {
  std::vector<int> groups;
  std::vector<std::pair<std::int64_t, std::int64_t>> spans;  ///< Of those groups, among the file's rows.
  std::int64_t first = 0;                                    ///< Of the part.
  std::int64_t end = 0;
  std::int64_t block_rows = 1;

  template <class Visit>
  void for_each_span_of_block(std::int64_t begin, const Visit& visit) const {
    for (const auto& [from, to] : spans) {
      if (from < begin + block_rows && to > begin)
        visit(std::max(from, begin), std::min(to, begin + block_rows));
    }
  }
};

RowSelection select_rows(const Reading& reading, parquet::arrow::FileReader& reader) {
  const Part& part = reading.part;
  const auto metadata = reader.parquet_reader()->metadata();
  if (std::cmp_greater(part.end, metadata->num_row_groups()))
    throw InvalidData{part.path + " changed while it was being read"};
  Schema schema;
  if (!part.filters.empty()) must(reader.GetSchema(&schema), part.path);
  RowSelection selection;
  std::int64_t bytes = 0;
  for (int number = 0; std::cmp_less(number, part.end); ++number) {
    const auto group = metadata->RowGroup(number);
    const std::int64_t begin = std::exchange(selection.end, selection.end + group->num_rows());
    if (std::cmp_less(number, part.begin)) {
      selection.first = selection.end;
      continue;
    }
    bytes += bytes_when_read(*group);
    const auto range_of = [&](const std::string& name) {
      return range_in_group(reading, *schema, *group, name);
    };
    if (!std::ranges::all_of(part.filters, [&](const auto& filter) { return may_match(filter, range_of); }))
      continue;
    selection.groups.push_back(number);
    selection.spans.emplace_back(begin, selection.end);
  }
  const std::int64_t blocks = bytes / static_cast<std::int64_t>(reading.options.block_bytes) + 1;
  selection.block_rows = (selection.end - selection.first) / blocks + 1;
  return selection;
}

}  // namespace

Schema parquet_schema(const std::string& path) {
  Schema schema;
  const auto reader = open_parquet(path);
  must(reader->GetSchema(&schema), path);
  if (const auto index = named_range_index(*reader->parquet_reader()->metadata()))
    schema = must(schema->AddField(schema->num_fields(), arrow::field(index->name, arrow::int64())));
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
  const std::optional<RangeIndex> index = named_range_index(*metadata);
  const RowSelection selection = select_rows(reading, *reader);
  const auto batches = must(reader->GetRecordBatchReader(selection.groups, leaves), path);
  const Schema schema = batches->schema()->RemoveMetadata();
  std::int64_t begin = selection.first;
  do {
    std::int64_t rows = 0;
    selection.for_each_span_of_block(begin, [&](std::int64_t from, std::int64_t to) { rows += to - from; });
    reader->set_batch_size(std::max<std::int64_t>(rows, 1));
    // Arrow gives a block in several batches if one would have over 2 GiB of text.
    std::vector<Batch> pieces;
    for (std::int64_t left = leaves.empty() ? 0 : rows; left > 0; left -= pieces.back()->num_rows()) {
      const Batch piece = must(batches->Next(), path);
      if (!piece || piece->num_rows() > left)
        throw InvalidData{path + " has other rows than its footer says"};
      pieces.push_back(piece->ReplaceSchemaMetadata(nullptr));
    }
    if (pieces.empty()) pieces.push_back(rows == 0 ? empty_batch(schema) : batch_of({}, {}, rows));
    if (index && reading.wants(index->name)) {
      std::vector<std::int64_t> numbers;
      selection.for_each_span_of_block(begin, [&](std::int64_t from, std::int64_t to) {
        while (from < to) numbers.push_back(from++);
      });
      pieces = {index->added_to(concatenate(std::move(pieces)), numbers)};
    }
    for (const Batch& piece : pieces) reading.emit(piece, 0);
    begin += selection.block_rows;
  } while (begin < selection.end);
}

}  // namespace troupe::datasets
