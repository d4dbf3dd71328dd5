#include "columns.hpp"

#include <troupe/runtime/error.hpp>

#include <arrow/array/concatenate.h>
#include <arrow/compute/api_vector.h>
#include <arrow/compute/cast.h>
#include <arrow/compute/initialize.h>
#include <arrow/io/memory.h>
#include <arrow/ipc/dictionary.h>
#include <arrow/ipc/reader.h>
#include <arrow/ipc/writer.h>
#include <arrow/util/io_util.h>
#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <unordered_map>

namespace troupe::datasets {
namespace {

arrow::FieldVector widen_fields(arrow::FieldVector fields, const arrow::FieldVector& others) {
  std::unordered_map<std::string, std::size_t> places;
  for (std::size_t place = 0; place < fields.size(); ++place) {
    fields[place] = fields[place]->WithNullable(true);
    places.emplace(fields[place]->name(), place);
  }
  for (const auto& other : others) {
    const auto [place, is_new] = places.emplace(other->name(), fields.size());
    if (is_new) {
      fields.push_back(other->WithNullable(true));
    } else {
      auto& same = fields[place->second];
      same = same->WithType(widen(same->type(), other->type()));
    }
  }
  return fields;
}

/// Text, if a value would be damaged as a `type`.
Column widen_column(const Column& column, const Type& type, std::int64_t rows) {
  if (!column || column->type_id() == arrow::Type::NA) return must(arrow::MakeArrayOfNull(type, rows));
  if (column->type()->Equals(type)) return column;
  if (type->id() == arrow::Type::STRING) return to_text(column);
  const auto cast = arrow::compute::Cast(*column, type);
  return cast.ok() ? *cast : to_text(column);
}

/// Pandas numbers each file's categories in the fewest bits, and those of several files may need more.
Schema with_wide_codes(const Schema& schema) {
  arrow::FieldVector fields = schema->fields();
  for (auto& field : fields) {
    if (field->type()->id() != arrow::Type::DICTIONARY) continue;
    const auto& coded = static_cast<const arrow::DictionaryType&>(*field->type());
    field = field->WithType(arrow::dictionary(arrow::int32(), coded.value_type(), coded.ordered()));
  }
  return arrow::schema(fields);
}

}  // namespace

void must(const arrow::Status& status, std::string_view subject) {
  if (status.ok()) return;
  const std::string message = fmt::format("{}: {}", subject, status.message());
  const int number = arrow::internal::ErrnoFromStatus(status);
  if (status.IsOutOfMemory()) throw OutOfMemory{message};
  if (status.IsNotImplemented()) throw Unsupported{message};
  if (number == ENOSPC) throw DiskFull{message};
  if (number != 0) throw IoError{fmt::format("{}: {}", message, std::generic_category().message(number))};
  throw InvalidData{message};
}

void load_kernels() {
  static const arrow::Status loaded = arrow::compute::Initialize();
  must(loaded);
}

std::string pack_schema(const Schema& schema) {
  return schema ? must(arrow::ipc::SerializeSchema(*schema))->ToString() : std::string{};
}

Schema unpack_schema(const std::string& bytes) {
  if (bytes.empty()) return nullptr;
  arrow::io::BufferReader source{std::make_shared<arrow::Buffer>(bytes)};
  arrow::ipc::DictionaryMemo dictionaries;
  return must(arrow::ipc::ReadSchema(&source, &dictionaries));
}

Type widen(const Type& first, const Type& second) {
  using Id = arrow::Type;
  const auto are = [&](Id::type one, Id::type other) { return first->id() == one && second->id() == other; };
  if (first->Equals(second) || second->id() == Id::NA || are(Id::TIMESTAMP, Id::DATE32)) return first;
  if (first->id() == Id::NA || are(Id::DATE32, Id::TIMESTAMP)) return second;
  if (are(Id::LIST, Id::LIST)) return arrow::list(widen(first->field(0)->type(), second->field(0)->type()));
  if (are(Id::STRUCT, Id::STRUCT)) return arrow::struct_(widen_fields(first->fields(), second->fields()));
  const auto rounds = [](const Type& exact, const Type& other) {
    return is_decimal(exact->id()) && is_floating(other->id());
  };
  if (rounds(first, second) || rounds(second, first)) return arrow::utf8();
  const auto merged =
      arrow::field("", first)->MergeWith(arrow::field("", second), arrow::Field::MergeOptions::Permissive());
  return merged.ok() ? (*merged)->type() : arrow::utf8();
}

Schema widen(const Schema& first, const Schema& second) {
  if (!first) return second;
  if (!second || first->Equals(*second)) return first;
  return arrow::schema(widen_fields(first->fields(), second->fields()));
}

Type type_in(const Schema& schema, const std::string& name) {
  const auto field = schema ? schema->GetFieldByName(name) : nullptr;
  return field ? field->type() : arrow::null();
}

Batch widen_to(const Batch& batch, const Schema& floor) {
  const Schema schema = widen(floor, batch->schema());
  if (schema->Equals(*batch->schema())) return batch;
  arrow::FieldVector fields;
  std::vector<Column> columns;
  for (const auto& field : schema->fields()) {
    columns.push_back(widen_column(batch->GetColumnByName(field->name()), field->type(), batch->num_rows()));
    fields.push_back(field->WithType(columns.back()->type()));
  }
  return arrow::RecordBatch::Make(arrow::schema(fields), batch->num_rows(), columns);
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
  for (Batch& batch : batches) batch = widen_to(batch, with_wide_codes(schema));
  return must(arrow::ConcatenateRecordBatches(batches));
}

Batch batch_of(const std::vector<std::string>& names, const std::vector<Column>& columns, std::int64_t rows) {
  arrow::FieldVector fields;
  for (std::size_t i = 0; i < names.size(); ++i) fields.push_back(arrow::field(names[i], columns[i]->type()));
  return arrow::RecordBatch::Make(arrow::schema(fields), rows, columns);
}

Column column_of(const std::vector<std::int64_t>& numbers) {
  return std::make_shared<arrow::Int64Array>(std::ssize(numbers), arrow::Buffer::FromVector(numbers));
}

Column column_named(const Batch& batch, const std::string& name) {
  if (Column column = batch->GetColumnByName(name)) return column;
  throw InvalidArgument{fmt::format("there is no column \"{}\"; the columns are: {}", name,
                                    fmt::join(batch->schema()->field_names(), ", "))};
}

Batch select_columns(const Batch& batch, const std::vector<std::string>& names) {
  std::vector<Column> columns(names.size());
  std::ranges::transform(names, columns.begin(), [&](const auto& name) { return column_named(batch, name); });
  return batch_of(names, columns, batch->num_rows());
}

}  // namespace troupe::datasets
