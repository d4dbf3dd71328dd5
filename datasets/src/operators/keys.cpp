#include "operators/keys.hpp"

#include "types.hpp"

#include <arrow/compute/cast.h>
#include <arrow/extension_type.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <span>

namespace troupe::datasets::detail {
namespace {

template <class Float>
Column with_one_zero_and_nan(const Column& column) {
  const std::span values{column->data()->GetValues<Float>(1, 0),
                         static_cast<std::size_t>(column->offset() + column->length())};
  const auto is_odd = [](Float value) { return std::isnan(value) || (value == 0 && std::signbit(value)); };
  if (std::ranges::none_of(values.subspan(column->offset()), is_odd)) return column;
  std::vector<Float> plain(values.size());
  std::ranges::transform(values, plain.begin(), [](Float value) {
    return std::isnan(value) ? std::numeric_limits<Float>::quiet_NaN() : value + Float{0};
  });
  const auto data = column->data()->Copy();
  data->buffers[1] = arrow::Buffer::FromVector(std::move(plain));
  return arrow::MakeArray(data);
}

std::uint64_t hash_bytes(std::string_view bytes) {
  std::uint64_t hash = bytes.size();
  for (; !bytes.empty(); bytes.remove_prefix(std::min(bytes.size(), sizeof hash))) {
    std::uint64_t word = 0;
    if (bytes.size() >= sizeof word) {
      std::memcpy(&word, bytes.data(), sizeof word);
    } else {
      for (const char byte : bytes) word = word << 8U | static_cast<unsigned char>(byte);
    }
    hash = mix_bits(hash ^ word);
  }
  return hash;
}

template <class ValueOfRow>
void mix_in(const arrow::Array& column, std::vector<std::uint64_t>& hashes, const ValueOfRow& value_of) {
  const std::int64_t rows = column.length();
  std::uint64_t* hash = hashes.data();
  if (column.null_count() == 0) {
    for (std::int64_t row = 0; row < rows; ++row) hash[row] = mix_bits(hash[row] ^ value_of(row));
    return;
  }
  for (std::int64_t row = 0; row < rows; ++row)
    hash[row] = mix_bits(hash[row] ^ (column.IsNull(row) ? 0 : value_of(row)));
}

template <class Array>
void mix_in_bytes(const arrow::Array& column, std::vector<std::uint64_t>& hashes) {
  mix_in(column, hashes,
         [&](std::int64_t row) { return hash_bytes(static_cast<const Array&>(column).GetView(row)); });
}

void mix_in_column(const Column& column, std::vector<std::uint64_t>& hashes) {
  const arrow::Type::type id = column->type_id();
  const int width = column->type()->byte_width();
  if (arrow::is_binary_like(id)) {
    mix_in_bytes<arrow::BinaryArray>(*column, hashes);
  } else if (arrow::is_large_binary_like(id)) {
    mix_in_bytes<arrow::LargeBinaryArray>(*column, hashes);
  } else if (width == sizeof(std::uint64_t) && !arrow::is_fixed_size_binary(id)) {
    mix_in(*column, hashes,
           [values = column->data()->GetValues<std::uint64_t>(1)](std::int64_t row) { return values[row]; });
  } else if (width > 0) {
    const char* values = column->data()->GetValues<char>(1, column->offset() * width);
    mix_in(*column, hashes, [=](std::int64_t row) {
      return hash_bytes({values + row * width, static_cast<std::size_t>(width)});
    });
  } else {
    mix_in_bytes<arrow::BinaryArray>(*to_text(column), hashes);
  }
}

}  // namespace

RowList row_numbers(std::int64_t first, std::int64_t count) {
  RowList rows(count);
  for (std::int64_t i = 0; i < count; ++i) rows[i] = first + i;
  return rows;
}

Column key_column(const Column& column) {
  switch (column->type_id()) {
    case arrow::Type::DICTIONARY:
      return key_column(must(arrow::compute::Cast(*column, decoded_type(column->type()))));
    case arrow::Type::EXTENSION:
      return key_column(static_cast<const arrow::ExtensionArray&>(*column).storage());
    case arrow::Type::STRING_VIEW:
      return to_text(column);
    case arrow::Type::FLOAT:
      return with_one_zero_and_nan<float>(column);
    case arrow::Type::DOUBLE:
      return with_one_zero_and_nan<double>(column);
    default:
      return column;
  }
}

Column key_column(const Batch& batch, const std::string& name) {
  return key_column(column_named(batch, name));
}

Batch equality_keys(const Batch& batch, const std::vector<std::string>& names, const Schema& types) {
  const Batch named = select_columns(batch, names);
  std::vector<Column> columns = named->columns();
  for (std::size_t i = 0; i < columns.size(); ++i) {
    if (types) {
      const Field field = types->field(static_cast<int>(i))->WithName(names[i]);
      columns[i] = widen_exactly(select_columns(named, {names[i]}), arrow::schema({field}))->column(0);
    }
    const bool is_plain =
        !arrow::is_nested(columns[i]->type_id()) && columns[i]->type_id() != arrow::Type::NA;
    columns[i] = is_plain ? key_column(columns[i]) : to_text(columns[i]);
  }
  return numbered_batch(columns, batch->num_rows());
}

// Each step from such a value to its hash can be undone.
bool has_exact_hashes(const arrow::Schema& keys) {
  const int width = keys.field(0)->type()->byte_width();
  return keys.num_fields() == 1 && width > 0 && std::cmp_less_equal(width, sizeof(std::uint64_t));
}

std::vector<std::uint64_t> hash_rows(const Batch& keys) {
  std::vector<std::uint64_t> hashes(keys->num_rows());
  for (const Column& column : keys->columns()) mix_in_column(column, hashes);
  return hashes;
}

}  // namespace troupe::datasets::detail
