// What the options of a read do to the batches of any format.

#include "formats/cells.hpp"
#include "formats/inputs.hpp"
#include "formats/json_columns.hpp"
#include "formats/source.hpp"
#include "formats/type_names.hpp"
#include "types.hpp"

#include <arrow/compute/cast.h>
#include <arrow/scalar.h>

#include <algorithm>

namespace troupe::datasets {
namespace {

std::vector<std::string_view> cells_of_text(const Column& strings) {
  std::vector<std::string_view> cells;
  cells.reserve(strings->length());
  for (const std::optional<std::string_view> cell : static_cast<const arrow::StringArray&>(*strings)) {
    cells.push_back(cell && cell->empty() ? "" : cell.value_or(std::string_view{}));
  }
  return cells;
}

Column with_given_type(const Column& column, const std::string& name, const Dialect& dialect,
                       const std::string& subject) {
  const Type type = type_named(name);
  if (column->type()->Equals(type)) return column;
  if (is_json(*type)) return widen_column(column, type);
  if (type->id() == arrow::Type::STRING) return unquoted_text(column);
  // By way of their digits, a fraction that a decimal would round is refused.
  const bool by_digits = arrow::is_decimal(type->id()) || arrow::is_decimal(column->type_id());
  if (!is_text_type(*column->type()) && !is_json(*column->type()) && !by_digits)
    return must(arrow::compute::Cast(*column, type), subject);
  const Column strings = unquoted_text(column);
  return typed_cells(cells_of_text(strings), name,
                     is_text_type(*column->type()) ? dialect : Dialect{.decimal = '.'}, subject);
}

/// The readers of CSV and JSON do this themselves, before they infer a type.
Column without_null_words(const Column& column, const std::vector<std::string>& words) {
  if (words.empty() || !is_text_type(*column->type())) return column;
  const Column strings = to_text(column);
  std::vector<std::string_view> cells = cells_of_text(strings);
  std::ranges::replace_if(
      cells, [&](std::string_view cell) { return std::ranges::count(words, cell) > 0; }, std::string_view{});
  return coerce_cells(cells, arrow::utf8(), {});
}

/// The type that a manifest above the file gives a partition's column.
std::optional<std::string> partition_type(const Reading& reading, const std::string& column) {
  for (const auto& [folder, types] : reading.options.partitions) {
    if (reading.fragment.path.starts_with(folder) && types.contains(column)) return types.at(column);
  }
  return std::nullopt;
}

Batch with_path_columns(Batch batch, const Reading& reading) {
  const ReadOptions& options = reading.options;
  if (!options.path_columns && options.partitions.empty()) return batch;
  const auto values = path_values(reading.fragment.path);
  for (auto own = values.begin(); own != values.end(); ++own) {
    const std::string& name = own->first;
    const std::optional<std::string> type = partition_type(reading, name);
    const bool comes_again =
        std::any_of(own + 1, values.end(), [&](const auto& below) { return below.first == name; });
    if ((type ? comes_again : !options.path_columns) || !reading.wants(name) || batch->GetColumnByName(name))
      continue;
    Column column = must(arrow::MakeArrayFromScalar(
        own->second ? arrow::StringScalar{*own->second} : arrow::StringScalar{}, 1));
    if (type && !options.as_text && !options.types.contains(name))
      column =
          with_given_type(column, *type, {.decimal = '.'}, reading.fragment.path + ": the folder " + name);
    const Batch repeated =
        take(batch_of({name}, {column}, 1), column_of(std::vector<std::int64_t>(batch->num_rows())));
    batch = must(batch->AddColumn(batch->num_columns(), name, repeated->column(0)));
  }
  return batch;
}

/// For a Parquet or Arrow file that was converted from JSON.
Batch with_json_as_text(const Batch& batch, const Reading& reading) {
  arrow::FieldVector fields = batch->schema()->fields();
  std::vector<Column> columns = batch->columns();
  for (std::size_t i = 0; i < fields.size(); ++i) {
    if (reading.options.types.contains(fields[i]->name())) continue;
    if (holds_type(*fields[i]->type(), is_json)) reading.note({TypeNote::StoredJson, fields[i]->name()});
    const Column plain = without_json(columns[i]);
    if (plain == columns[i]) continue;
    columns[i] = plain;
    fields[i] = fields[i]->WithType(plain->type());
  }
  if (fields == batch->schema()->fields()) return batch;
  return arrow::RecordBatch::Make(arrow::schema(fields), batch->num_rows(), columns);
}

}  // namespace

Batch as_asked(const Batch& read, const Reading& reading) {
  const ReadOptions& options = reading.options;
  Batch batch = with_path_columns(read, reading);
  if (has_schema(reading.fragment.format) && !options.keep_json && !options.as_text)
    batch = with_json_as_text(batch, reading);
  const bool has_null_words = !options.dialect.nulls.empty() && !is_table_text(reading.fragment.format) &&
                              reading.fragment.format != Format::JsonLines;
  if (options.types.empty() && !options.as_text && !has_null_words) return batch;
  std::vector<Column> columns = batch->columns();
  for (int i = 0; i < batch->num_columns(); ++i) {
    const std::string& name = batch->column_name(i);
    if (has_null_words) columns[i] = without_null_words(columns[i], options.dialect.nulls);
    if (const auto given = options.types.find(name); given != options.types.end()) {
      columns[i] = with_given_type(columns[i], given->second, options.dialect,
                                   reading.fragment.path + ": the column " + name);
    } else if (options.as_text) {
      columns[i] = unquoted_text(columns[i]);
    }
  }
  return batch_of(batch->schema()->field_names(), columns, batch->num_rows());
}

Batch path_row(const std::string& file, const ReadOptions& options) {
  return as_asked(batch_of({}, {}, 1), {FileFragment{file}, options});
}

}  // namespace troupe::datasets
