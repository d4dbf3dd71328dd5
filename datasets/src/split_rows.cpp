// Dealing rows into partitions. It reads each column once, in order, and writes to a place in each partition.

#include "types.hpp"

#include <arrow/buffer.h>

#include <algorithm>
#include <cstring>
#include <numeric>

namespace troupe::datasets {
namespace {

using Places = std::vector<std::uint32_t>;

/// There are more places being written than the processor follows by itself, so each asks for its next line.
void prepare_to_write_after(const void* place) {
  constexpr std::size_t ahead = 128;
  __builtin_prefetch(static_cast<const char*>(place) + ahead, 1);
}

std::shared_ptr<arrow::Buffer> new_buffer(std::size_t bytes) {
  return must(arrow::AllocateBuffer(static_cast<std::int64_t>(bytes)));
}

template <class Value>
Column placed_values(const std::vector<Column>& chunks, const Places& places) {
  const std::shared_ptr<arrow::Buffer> buffer = new_buffer(places.size() * sizeof(Value));
  auto* target = buffer->mutable_data_as<Value>();
  const std::uint32_t* place = places.data();
  for (const Column& chunk : chunks) {
    const auto* values = chunk->data()->GetValues<Value>(1);
    for (const Value* end = values + chunk->length(); values != end; ++values) {
      prepare_to_write_after(target + *place);
      target[*place++] = *values;
    }
  }
  return arrow::MakeArray(
      arrow::ArrayData::Make(chunks[0]->type(), std::ssize(places), {nullptr, buffer}, 0));
}

/// Null if the strings are too long for one column.
Column placed_strings(const std::vector<Column>& chunks, const Places& places) {
  std::int64_t total = 0;
  for (const Column& chunk : chunks)
    total += static_cast<const arrow::StringArray&>(*chunk).total_values_length();
  if (total > INT32_MAX) return nullptr;
  const std::shared_ptr<arrow::Buffer> ends_buffer = new_buffer((places.size() + 1) * sizeof(std::int32_t));
  auto* ends = ends_buffer->mutable_data_as<std::int32_t>();
  const auto for_each_string = [&](const auto& visit) {
    const std::uint32_t* place = places.data();
    for (const Column& chunk : chunks) {
      const auto& strings = static_cast<const arrow::StringArray&>(*chunk);
      const std::int32_t* offset = strings.raw_value_offsets();
      const std::uint8_t* bytes = strings.raw_data();
      for (const std::int32_t* end = offset + chunk->length(); offset != end; ++offset)
        visit(*place++, bytes + offset[0], offset[1] - offset[0]);
    }
  };
  ends[0] = 0;
  for_each_string([=](std::uint32_t place, const std::uint8_t* /*text*/, std::int32_t length) {
    prepare_to_write_after(ends + place);
    ends[place + 1] = length;
  });
  std::partial_sum(ends, ends + places.size() + 1, ends);
  const std::shared_ptr<arrow::Buffer> text_buffer = new_buffer(total);
  for_each_string([=, target = text_buffer->mutable_data()](std::uint32_t place, const std::uint8_t* text,
                                                            std::int32_t length) {
    constexpr std::int32_t word = 8;
    std::uint8_t* start = target + ends[place];
    prepare_to_write_after(start);
    if (length >= word && length <= 2 * word) {  // Two copies of a fixed size, which overlap, need no call.
      std::memcpy(start, text, word);
      std::memcpy(start + length - word, text + length - word, word);
    } else if (length > 0) {
      std::memcpy(start, text, length);
    }
  });
  return arrow::MakeArray(
      arrow::ArrayData::Make(chunks[0]->type(), std::ssize(places), {nullptr, ends_buffer, text_buffer}, 0));
}

/// Null for a column that has nulls, or a type of another kind.
Column placed_plain_column(const std::vector<Column>& chunks, const Places& places) {
  const Type& type = chunks[0]->type();
  if (!std::ranges::all_of(chunks, [&](const Column& chunk) {
        return chunk->null_count() == 0 && chunk->type()->Equals(type);
      }))
    return nullptr;
  if (type->id() == arrow::Type::STRING) return placed_strings(chunks, places);
  if (!arrow::is_primitive(type->id())) return nullptr;
  if (type->byte_width() == sizeof(std::uint64_t)) return placed_values<std::uint64_t>(chunks, places);
  return type->byte_width() == sizeof(std::uint32_t) ? placed_values<std::uint32_t>(chunks, places) : nullptr;
}

Column rows_of_places(const Places& places) {
  std::vector<std::int64_t> rows(places.size());
  for (std::size_t row = 0; row < places.size(); ++row) rows[places[row]] = static_cast<std::int64_t>(row);
  return column_of(std::move(rows));
}

}  // namespace

std::vector<Batch> split_rows(const std::vector<Batch>& batches, std::vector<std::uint32_t> part_of_row,
                              std::size_t count) {
  std::vector<std::uint32_t> ends(count);
  for (const std::uint32_t part : part_of_row) ++ends[part];
  std::exclusive_scan(ends.begin(), ends.end(), ends.begin(), 0U);
  Places places = std::move(part_of_row);
  for (std::uint32_t& place : places) place = ends[place]++;

  arrow::FieldVector fields = batches[0]->schema()->fields();
  std::vector<Column> columns(fields.size());
  Column order;
  for (std::size_t i = 0; i < columns.size(); ++i) {
    std::vector<Column> chunks(batches.size());
    std::ranges::transform(batches, chunks.begin(),
                           [&](const Batch& batch) { return batch->column(static_cast<int>(i)); });
    columns[i] = placed_plain_column(chunks, places);
    if (columns[i]) continue;
    if (!order) order = rows_of_places(places);
    std::vector<Batch> alone(chunks.size());
    std::ranges::transform(chunks, alone.begin(),
                           [](const Column& chunk) { return numbered_batch({chunk}, chunk->length()); });
    columns[i] = take(concatenate(std::move(alone)), order)->column(0);
    fields[i] = fields[i]->WithType(columns[i]->type());
  }
  const Batch ordered =
      arrow::RecordBatch::Make(arrow::schema(fields), std::ssize(places), std::move(columns));
  std::vector<Batch> parts;
  parts.reserve(count);
  for (std::uint32_t begin = 0; const std::uint32_t end : ends) {
    parts.push_back(ordered->Slice(begin, end - begin));
    begin = end;
  }
  return parts;
}

}  // namespace troupe::datasets
