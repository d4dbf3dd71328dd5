// Picking rows by number, which is most of the time of a shuffle or a sort.

#include "columns.hpp"

#include <arrow/buffer.h>
#include <arrow/compute/api_vector.h>

#include <cstring>
#include <limits>
#include <span>

namespace troupe::datasets {
namespace {

/// Arrow's kernel waits for memory twice for each string. Here the places are found first, and both passes
/// ask for their memory ahead. Null if the result would be too long for the column's offsets.
Column take_strings(const arrow::ArrayData& column, std::span<const std::int64_t> rows) {
  constexpr std::size_t ahead = 16;
  constexpr std::int32_t stride = 32;
  const auto* source_ends = column.GetValues<std::int32_t>(1);
  const std::shared_ptr<arrow::Buffer> ends_buffer =
      must(arrow::AllocateBuffer((std::ssize(rows) + 1) * std::int64_t{sizeof(std::int32_t)}));
  auto* ends = ends_buffer->mutable_data_as<std::int32_t>();
  std::vector<std::int32_t> starts(rows.size() + ahead);
  std::int64_t total = 0;
  ends[0] = 0;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (i + ahead < rows.size()) __builtin_prefetch(source_ends + rows[i + ahead]);
    starts[i] = source_ends[rows[i]];
    total += source_ends[rows[i] + 1] - starts[i];
    ends[i + 1] = static_cast<std::int32_t>(total);
  }
  if (total > std::numeric_limits<std::int32_t>::max()) return nullptr;

  const std::shared_ptr<arrow::Buffer> text = must(arrow::AllocateBuffer(total));
  std::uint8_t* target = text->mutable_data();
  const std::uint8_t* source = column.buffers[2]->data();
  const std::int64_t source_size = column.buffers[2]->size();
  for (std::size_t i = 0; i < rows.size(); ++i) {
    __builtin_prefetch(source + starts[i + ahead]);
    const std::int32_t length = ends[i + 1] - ends[i];
    // A copy of a fixed size needs no call. What it brings along is overwritten by the next strings.
    if (length <= stride && starts[i] <= source_size - stride && ends[i] <= total - stride) {
      std::memcpy(target + ends[i], source + starts[i], stride);
    } else if (length > 0) {
      std::memcpy(target + ends[i], source + starts[i], length);
    }
  }
  return arrow::MakeArray(
      arrow::ArrayData::Make(column.type, std::ssize(rows), {nullptr, ends_buffer, text}, 0));
}

/// Asks for each value's memory ahead, too.
template <class Value>
Column take_values(const arrow::ArrayData& column, std::span<const std::int64_t> rows) {
  constexpr std::size_t ahead = 32;
  const auto* source = column.GetValues<Value>(1);
  const std::shared_ptr<arrow::Buffer> values =
      must(arrow::AllocateBuffer(std::ssize(rows) * std::int64_t{sizeof(Value)}));
  auto* target = values->mutable_data_as<Value>();
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (i + ahead < rows.size()) __builtin_prefetch(source + rows[i + ahead]);
    target[i] = source[rows[i]];
  }
  return arrow::MakeArray(arrow::ArrayData::Make(column.type, std::ssize(rows), {nullptr, values}, 0));
}

Column take_column(const Column& column, const Column& rows) {
  if (column->null_count() == 0 && rows->type_id() == arrow::Type::INT64 && rows->null_count() == 0) {
    const std::span numbers{rows->data()->GetValues<std::int64_t>(1),
                            static_cast<std::size_t>(rows->length())};
    if (arrow::is_primitive(column->type_id()) && column->type()->byte_width() == sizeof(std::uint64_t))
      return take_values<std::uint64_t>(*column->data(), numbers);
    if (column->type_id() == arrow::Type::STRING && column->data()->buffers[2]) {
      if (Column taken = take_strings(*column->data(), numbers)) return taken;
    }
  }
  return must(arrow::compute::Take(*column, *rows, arrow::compute::TakeOptions::NoBoundsCheck()));
}

}  // namespace

Batch take(const Batch& batch, const Column& rows) {
  std::vector<Column> columns;
  columns.reserve(batch->num_columns());
  for (const Column& column : batch->columns()) columns.push_back(take_column(column, rows));
  return arrow::RecordBatch::Make(batch->schema(), rows->length(), std::move(columns));
}

}  // namespace troupe::datasets
