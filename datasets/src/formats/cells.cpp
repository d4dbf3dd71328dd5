#include "formats/cells.hpp"

#include <troupe/runtime/error.hpp>

#include "formats/json_columns.hpp"
#include "formats/parse_cells.hpp"
#include "formats/type_names.hpp"
#include "types.hpp"

#include <arrow/array/builder_binary.h>
#include <arrow/array/builder_primitive.h>
#include <arrow/compute/cast.h>
#include <arrow/scalar.h>
#include <arrow/util/base64.h>
#include <fmt/core.h>

#include <algorithm>

namespace troupe::datasets {
namespace {

template <class IsNull>
Column texts_unless(Cells cells, const IsNull& is_null) {
  std::int64_t bytes = 0;
  for (const std::string_view cell : cells) bytes += std::ssize(cell);
  arrow::StringBuilder builder;
  must(builder.Reserve(std::ssize(cells)));
  must(builder.ReserveData(bytes));
  for (const std::string_view cell : cells) {
    if (is_null(cell)) {
      builder.UnsafeAppendNull();
    } else {
      builder.UnsafeAppend(cell.empty() ? "" : cell);  // An empty one may have no `data()` to copy from.
    }
  }
  return must(builder.Finish());
}

std::optional<bool> truth_of(std::string_view cell) {
  const std::string word = lower_case(cell.substr(0, 6));
  return word == "true" || word == "false" ? std::optional{word == "true"} : std::nullopt;
}

std::optional<bool> given_truth_of(std::string_view cell) {
  static const std::map<std::string, bool> words{{"1", true},  {"t", true},  {"y", true},  {"yes", true},
                                                 {"0", false}, {"f", false}, {"n", false}, {"no", false}};
  const auto word = words.find(lower_case(cell.substr(0, 4)));
  return word == words.end() ? truth_of(cell) : word->second;
}

/// Times of day and durations, and bytes in Base64, one by one.
Column scalar_cells(Cells cells, const Type& type) {
  const auto builder = must(arrow::MakeBuilder(type));
  for (const std::string_view cell : cells) {
    const bool is_bytes = arrow::is_binary(type->id());
    if (is_bytes ? cell.data() == nullptr : cell.empty()) {
      must(builder->AppendNull());
      continue;
    }
    const std::string text = is_bytes
                                 ? arrow::Result<std::string>{arrow::util::base64_decode(cell)}.ValueOr("")
                                 : std::string{trimmed(cell)};
    const auto scalar = arrow::Scalar::Parse(type, text);
    if (!scalar.ok() || (is_bytes && arrow::util::base64_encode(text) != cell)) return nullptr;
    must(builder->AppendScalar(**scalar));
  }
  return must(builder->Finish());
}

/// Times without a zone are taken as UTC if the type has one.
Column given_date_cells(Cells cells, const Type& type, const Dialect& dialect) {
  if (Column dates = date_cells(cells, type, dialect.date_order)) return dates;
  if (type->id() != arrow::Type::TIMESTAMP) return nullptr;
  const auto& zoned = static_cast<const arrow::TimestampType&>(*type);
  if (zoned.timezone().empty()) return nullptr;
  if (const Column plain = date_cells(cells, arrow::timestamp(zoned.unit()), dialect.date_order))
    return must(plain->View(type));
  if (cells.size() == 1) return nullptr;
  std::vector<std::string> marked(cells.begin(), cells.end());
  for (std::string& cell : marked) {
    const std::size_t time = cell.find(':');
    if (time != std::string::npos && cell.find_first_of("+-ZU", time) == std::string::npos) cell += 'Z';
  }
  return date_cells(std::vector<std::string_view>{marked.begin(), marked.end()}, type, dialect.date_order);
}

}  // namespace

CellKind kind_of_cell(std::string_view cell) {
  if (reads_as_number(cell)) return CellKind::Number;
  if (truth_of(cell)) return CellKind::Truth;
  return looks_like_date(cell) ? CellKind::Date : CellKind::Text;
}

Column text_cells(Cells cells, bool keep_empty) {
  return texts_unless(cells, [=](std::string_view cell) { return cell.empty() && !keep_empty; });
}

Column convert_cells(Cells cells, const Type& type, const Dialect& dialect) {
  switch (type->id()) {
    case arrow::Type::NA:
      if (!std::ranges::all_of(cells, [](auto cell) { return cell.empty(); })) return nullptr;
      return std::make_shared<arrow::NullArray>(std::ssize(cells));
    case arrow::Type::BOOL:
      return parse_cells<arrow::BooleanBuilder>(cells, truth_of);
    case arrow::Type::INT32:
    case arrow::Type::INT64:
    case arrow::Type::UINT64:
    case arrow::Type::DOUBLE:
    case arrow::Type::DECIMAL128:
    case arrow::Type::DECIMAL256:
      return numbers_in_cells(cells, type, dialect.decimal, Typing::Inferred);
    case arrow::Type::TIME32:
    case arrow::Type::TIME64:
      return scalar_cells(cells, type);
    case arrow::Type::DATE32:
    case arrow::Type::TIMESTAMP:
      return date_cells(cells, type, dialect.date_order);
    case arrow::Type::STRING:
      return text_cells(cells, false);
    default:
      return nullptr;
  }
}

Column coerce_cells(Cells cells, const Type& type, const Dialect& dialect) {
  const arrow::Type::type id = type->id();
  if (id == arrow::Type::BOOL) return parse_cells<arrow::BooleanBuilder>(cells, given_truth_of);
  if (arrow::is_numeric(id) || arrow::is_decimal(id))
    return numbers_in_cells(cells, type, dialect.decimal, Typing::Given);
  if (id == arrow::Type::DATE32 || id == arrow::Type::DATE64 || id == arrow::Type::TIMESTAMP)
    return given_date_cells(cells, type, dialect);
  if (is_json(*type)) return json_cells(cells);
  if (!arrow::is_string(id)) return scalar_cells(cells, type);
  const Column texts = texts_unless(cells, [](std::string_view cell) { return cell.data() == nullptr; });
  return must(arrow::compute::Cast(*texts, type));
}

Column typed_cells(Cells cells, const std::string& name, const Dialect& dialect, std::string_view subject) {
  const Type type = type_named(name);
  if (Column column = coerce_cells(cells, type, dialect)) return column;
  const auto misfit =
      std::ranges::find_if(cells, [&](auto& cell) { return !coerce_cells({&cell, 1}, type, dialect); });
  throw InvalidData{
      fmt::format("{} has \"{}\", which is no {} or can be read in two ways; see --type, --null, --decimal "
                  "and --date-order{}",
                  subject, (misfit == cells.end() ? cells[0] : *misfit).substr(0, 80), name,
                  name == "timestamp" ? ". A time with a zone is a timestamptz" : "")};
}

Column infer_cells(Cells cells, const Type& min_schema, const Dialect& dialect) {
  if (Column column = convert_cells(cells, min_schema, dialect)) {
    // An instant in a text is in UTC. It must not take the zone of another file, which would change its date.
    if (!has_local_zone(*min_schema) || column->null_count() == column->length()) return column;
    return must(
        column->View(arrow::timestamp(static_cast<const arrow::TimestampType&>(*min_schema).unit(), "UTC")));
  }
  if (are_all_addresses(cells)) return text_cells(cells, false);
  for (const Type& type :
       {arrow::int64(), arrow::float64(), arrow::boolean(), arrow::date32(),
        arrow::timestamp(arrow::TimeUnit::MICRO), arrow::timestamp(arrow::TimeUnit::MICRO, "UTC"),
        arrow::timestamp(arrow::TimeUnit::NANO), arrow::timestamp(arrow::TimeUnit::NANO, "UTC")}) {
    if (is_text_type(*widen(min_schema, type))) continue;
    if (Column column = convert_cells(cells, type, dialect)) return column;
  }
  return text_cells(cells, false);
}

}  // namespace troupe::datasets
