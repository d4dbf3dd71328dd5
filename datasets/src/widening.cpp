// Brings values into the wider types that types.cpp chooses.

#include <troupe/runtime/error.hpp>

#include "formats/render.hpp"
#include "types.hpp"

#include <arrow/compute/api_vector.h>
#include <arrow/compute/cast.h>
#include <arrow/compute/exec.h>
#include <arrow/extension_type.h>
#include <arrow/util/bitmap_ops.h>
#include <fmt/core.h>

#include <algorithm>

namespace troupe::datasets {
namespace {

/// By way of their digits, which gives the nearest double. A decimal fits if that double is spelled the same.
Column decimals_as_doubles(const Column& decimals) {
  const Column doubles = cast_or_null(to_text(decimals), arrow::float64());
  const Column again = doubles ? cast_or_null(to_text(doubles), decimals->type()) : nullptr;
  return again && again->Equals(decimals) ? doubles : nullptr;
}

Column widen_struct(const arrow::StructArray& structs, const Type& type) {
  arrow::FieldVector fields = type->fields();
  std::vector<Column> children;
  children.reserve(fields.size());
  for (Field& field : fields) {
    const int index = structs.struct_type()->GetFieldIndex(field->name());
    if (index < 0) {
      children.push_back(must(arrow::MakeArrayOfNull(field->type(), structs.length())));
    } else if (null_means(*structs.type()->field(index)) == NullMeans::Null &&
               null_means(*field) == NullMeans::MissingKey) {
      children.push_back(to_json_column(structs.field(index), SpellNulls::Yes));
    } else {
      children.push_back(widen_column(structs.field(index), field->type()));
    }
    field = field->WithType(children.back()->type());
  }
  std::shared_ptr<arrow::Buffer> validity;
  if (structs.null_count() > 0) {
    validity = must(arrow::internal::CopyBitmap(arrow::default_memory_pool(), structs.null_bitmap_data(),
                                                structs.offset(), structs.length()));
  }
  return std::make_shared<arrow::StructArray>(arrow::struct_(fields), structs.length(), children, validity);
}

/// The items are widened where they lie, and Arrow then changes the kind of list.
Column widen_list(const Column& lists, const Type& type) {
  const std::shared_ptr<arrow::ArrayData> data = lists->data()->Copy();
  const Column items = widen_column(arrow::MakeArray(data->child_data[0]), type->field(0)->type());
  data->child_data = {items->data()};
  const Type wanted = with_fields(type, {type->field(0)->WithType(items->type())});
  const bool same_kind = lists->type_id() == type->id();
  data->type = same_kind ? wanted : with_fields(lists->type(), wanted->fields());
  return same_kind ? arrow::MakeArray(data) : cast_or_null(arrow::MakeArray(data), wanted);
}

/// Null if a value would be damaged.
Column convert_values(const Column& column, const Type& type) {
  const arrow::Type::type from = column->type_id();
  if (is_json(*type)) return to_json_column(column, SpellNulls::No);
  if (from == arrow::Type::DICTIONARY && type->id() != from) {
    const auto& coded = static_cast<const arrow::DictionaryArray&>(*column);
    return widen_column(must(arrow::compute::Take(*coded.dictionary(), *coded.indices())), type);
  }
  if (from == arrow::Type::STRUCT && type->id() == from)
    return widen_struct(static_cast<const arrow::StructArray&>(*column), type);
  if (arrow::is_list_like(from) && arrow::is_list_like(type->id())) return widen_list(column, type);
  if (arrow::is_string(type->id()) && !is_text_type(*column->type()))
    return cast_or_null(to_text(column), type);
  if (arrow::is_decimal(from) && arrow::is_floating(type->id())) return decimals_as_doubles(column);
  // Arrow wants room for any integer of the type, unless it is a decimal already.
  if (arrow::is_integer(from) && arrow::is_decimal(type->id()))
    return cast_or_null(cast_or_null(column, arrow::decimal128(38, 0)), type);
  return cast_or_null(column, type);
}

Batch with_columns_of(const Batch& batch, const Schema& schema) {
  if (same_columns(schema, batch->schema())) return batch;
  arrow::FieldVector fields;
  std::vector<Column> columns;
  for (const auto& field : schema->fields()) {
    const Column own = batch->GetColumnByName(field->name());
    columns.push_back(own ? widen_column(own, field->type())
                          : must(arrow::MakeArrayOfNull(field->type(), batch->num_rows())));
    fields.push_back(field->WithType(columns.back()->type()));
  }
  return arrow::RecordBatch::Make(arrow::schema(fields), batch->num_rows(), columns);
}

/// Pandas numbers each file's categories in the fewest bits, and those of several files may need more.
Type with_wide_codes(const Type& type) {
  if (type->id() != arrow::Type::DICTIONARY) return type;
  const auto& coded = static_cast<const arrow::DictionaryType&>(*type);
  return arrow::dictionary(arrow::int32(), coded.value_type(), coded.ordered());
}

}  // namespace

Column cast_or_null(const Column& column, const Type& type) {
  return column ? arrow::compute::Cast(*column, type).ValueOr(nullptr) : nullptr;
}

Column widen_column(const Column& column, const Type& type) {
  if (column->type_id() == arrow::Type::NA) return must(arrow::MakeArrayOfNull(type, column->length()));
  if (type->num_fields() == 0 && column->type()->Equals(type)) return column;
  const Column converted = convert_values(column, type);
  return converted ? converted : to_text(column);
}

Batch widen_to(const Batch& batch, const Schema& min_schema) {
  return with_columns_of(batch, widen(min_schema, batch->schema()));
}

Batch widen_exactly(const Batch& batch, const Schema& schema) {
  Batch wide = widen_to(batch, schema);
  for (int i = 0; schema && i < schema->num_fields(); ++i) {
    const Field& field = schema->field(i);
    if (wide->schema()->field(i)->type()->Equals(field->type())) continue;
    throw InvalidData{fmt::format(
        "the column \"{}\" is {} in some rows and {} in others, and neither holds all the values; give it "
        "one type",
        field->name(), type_in(batch->schema(), field->name())->ToString(), field->type()->ToString())};
  }
  return wide;
}

Batch with_changed_types(const Batch& batch, const std::function<Type(const Type&)>& change) {
  arrow::FieldVector fields = batch->schema()->fields();
  for (Field& field : fields) field = field->WithType(changed_type(field->type(), change));
  return with_columns_of(batch, arrow::schema(fields));
}

Batch concatenate(std::vector<Batch> batches) {
  if (batches.size() == 1) return batches[0];
  Schema schema;
  const auto fits = [&](const Batch& batch) { return batch->schema()->Equals(*schema); };
  do {  // Widening a value can turn its column into text, and then the others must follow.
    for (const Batch& batch : batches) schema = widen(schema, batch->schema());
    for (Batch& batch : batches) batch = widen_to(batch, schema);
  } while (!std::ranges::all_of(batches, fits));
  const auto joined = arrow::ConcatenateRecordBatches(batches);
  if (joined.ok()) return *joined;
  for (Batch& batch : batches) batch = with_changed_types(batch, with_wide_codes);
  return must(arrow::ConcatenateRecordBatches(batches));
}

}  // namespace troupe::datasets
