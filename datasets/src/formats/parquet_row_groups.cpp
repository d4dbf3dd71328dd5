#include "formats/parquet_row_groups.hpp"

#include <troupe/runtime/error.hpp>

#include "expressions/evaluation.hpp"
#include "types.hpp"

#include <arrow/array/builder_base.h>
#include <arrow/scalar.h>
#include <parquet/file_reader.h>
#include <parquet/schema.h>
#include <parquet/size_statistics.h>
#include <parquet/statistics.h>

namespace troupe::datasets {
namespace {

/// What a row group's statistics say of a column, if the filter sees its values as the file has them.
std::optional<ColumnRange> range_in_group(const Reading& reading, const arrow::Schema& schema,
                                          const parquet::RowGroupMetaData& group, const std::string& name) {
  const Field field = schema.GetFieldByName(name);
  const int leaf = group.schema()->ColumnIndex(name);
  const ReadOptions& options = reading.options;
  if (!field || leaf < 0 || field->type()->num_fields() > 0 || is_json(*field->type()) || options.as_text ||
      options.types.contains(name) || !options.dialect.nulls.empty() ||
      !widen(type_in(reading.min_schema, name), field->type())->Equals(field->type()))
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

}  // namespace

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

RowSelection select_rows(const Reading& reading, parquet::arrow::FileReader& reader) {
  const FileFragment& fragment = reading.fragment;
  const auto metadata = reader.parquet_reader()->metadata();
  if (std::cmp_greater(fragment.end, metadata->num_row_groups()))
    throw InvalidData{fragment.path + " changed while it was being read"};
  Schema schema;
  if (!fragment.filters.empty()) must(reader.GetSchema(&schema), fragment.path);
  RowSelection selection;
  for (int number = 0; std::cmp_less(number, fragment.end); ++number) {
    const auto group = metadata->RowGroup(number);
    const std::int64_t begin = std::exchange(selection.end, selection.end + group->num_rows());
    if (std::cmp_less(number, fragment.begin)) {
      selection.first = selection.end;
      continue;
    }
    selection.bytes += bytes_when_read(*group);
    const auto range_of = [&](const std::string& name) {
      return range_in_group(reading, *schema, *group, name);
    };
    if (!std::ranges::all_of(fragment.filters,
                             [&](const auto& filter) { return may_match(filter, range_of); }))
      continue;
    selection.groups.push_back(number);
    selection.spans.emplace_back(begin, selection.end);
  }
  const std::int64_t blocks = selection.bytes / static_cast<std::int64_t>(reading.options.block_bytes) + 1;
  selection.block_rows = (selection.end - selection.first) / blocks + 1;
  return selection;
}

}  // namespace troupe::datasets
