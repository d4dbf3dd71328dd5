#include "columns.hpp"

#include <troupe/runtime/error.hpp>

#include <arrow/compute/initialize.h>
#include <arrow/io/memory.h>
#include <arrow/ipc/dictionary.h>
#include <arrow/ipc/reader.h>
#include <arrow/ipc/writer.h>
#include <arrow/memory_pool.h>
#include <arrow/util/io_util.h>
#include <fmt/format.h>
#include <malloc.h>

#include <algorithm>
#include <cerrno>

namespace troupe::datasets {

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

void release_free_memory() {
  malloc_trim(0);
  arrow::default_memory_pool()->ReleaseUnused();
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

Batch batch_of(const std::vector<std::string>& names, const std::vector<Column>& columns, std::int64_t rows) {
  arrow::FieldVector fields;
  for (std::size_t i = 0; i < names.size(); ++i) fields.push_back(arrow::field(names[i], columns[i]->type()));
  return arrow::RecordBatch::Make(arrow::schema(fields), rows, columns);
}

Batch empty_batch(const Schema& schema) {
  std::vector<Column> columns(schema->num_fields());
  std::ranges::transform(schema->fields(), columns.begin(),
                         [](const auto& field) { return must(arrow::MakeArrayOfNull(field->type(), 0)); });
  return arrow::RecordBatch::Make(schema, 0, std::move(columns));
}

Batch numbered_batch(const std::vector<Column>& columns, std::int64_t rows) {
  std::vector<std::string> names(columns.size());
  for (std::size_t i = 0; i < names.size(); ++i) names[i] = std::to_string(i);
  return batch_of(names, columns, rows);
}

Column column_of(std::vector<std::int64_t> numbers) {
  const std::int64_t count = std::ssize(numbers);
  return std::make_shared<arrow::Int64Array>(count, arrow::Buffer::FromVector(std::move(numbers)));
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
