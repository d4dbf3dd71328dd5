#include "formats/json_columns.hpp"

#include <troupe/runtime/error.hpp>

#include "types.hpp"

#include <arrow/array/builder_binary.h>
#include <arrow/array/builder_primitive.h>
#include <arrow/util/bitmap_builders.h>
#include <fmt/core.h>

#include <algorithm>
#include <bitset>
#include <unordered_map>

namespace troupe::datasets {
namespace {

using JsonKind = JsonValue::Kind;

constexpr std::size_t most_json_keys = 4096;

bool has_value(const JsonValue* value) { return value != nullptr && value->kind != JsonKind::Null; }

std::shared_ptr<arrow::Buffer> json_validity(const JsonValues& values) {
  if (std::ranges::all_of(values, has_value)) return nullptr;
  std::vector<std::uint8_t> present(values.size());
  std::ranges::transform(values, present.begin(), has_value);
  return must(arrow::internal::BytesToBits(present));
}

std::vector<std::string_view> spellings_of(const JsonValues& values) {
  std::vector<std::string_view> cells(values.size());
  std::ranges::transform(values, cells.begin(), [](const JsonValue* value) {
    return has_value(value) ? value->text : std::string_view{};
  });
  return cells;
}

template <class Wanted>
Column spelled_in_json(const JsonValues& values, const Wanted& is_wanted, bool quotes_strings) {
  arrow::StringBuilder builder;
  std::string json;
  for (const JsonValue* value : values) {
    if (!is_wanted(value)) {
      must(builder.AppendNull());
    } else if (value->kind == JsonKind::String && !quotes_strings) {
      must(builder.Append(value->text));
    } else {
      json.clear();
      value->append_to(json);
      must(builder.Append(json));
    }
  }
  return must(builder.Finish());
}

/// What the nulls of a field stand for, given its values in some objects and what they stood for before.
std::pair<NullMeans, bool> meaning_of_nulls(const JsonValues& objects, const JsonValues& values,
                                            NullMeans before) {
  bool missing = before == NullMeans::MissingKey;
  bool spelled = before == NullMeans::Null;
  for (std::size_t row = 0; row < objects.size(); ++row) {
    if (!has_value(objects[row]) || has_value(values[row])) continue;
    (values[row] == nullptr ? missing : spelled) = true;
  }
  if (missing) return {NullMeans::MissingKey, spelled};
  return {spelled ? NullMeans::Null : NullMeans::Nothing, false};
}

}  // namespace

std::vector<JsonMember> JsonColumns::members(std::span<const JsonValue* const> objects) {
  std::vector<JsonMember> members;
  std::unordered_map<std::string_view, std::size_t> places;
  std::vector<std::uint16_t> place_of_each;
  for (const JsonValue* object : objects) {
    if (object == nullptr) continue;
    std::size_t place = 0;  // Most objects have their keys in the same order.
    object->for_each_child([&](const JsonValue& child) {
      if (place >= members.size() || members[place].key != child.key) {
        place = places.try_emplace(child.key, members.size()).first->second;
        if (place == members.size()) members.push_back({std::string{child.key}});
      }
      if (members.size() > most_json_keys) {
        throw LimitExceeded{
            fmt::format("JSON objects have more than the limit of {} different keys", most_json_keys)};
      }
      place_of_each.push_back(static_cast<std::uint16_t>(place++));
    });
  }
  if (members.size() * objects.size() > most_json_cells) throw TooSparse{members.size() * objects.size()};
  for (JsonMember& member : members) member.values.resize(objects.size());
  auto place = place_of_each.begin();
  for (std::size_t row = 0; row < objects.size(); ++row) {
    if (objects[row] == nullptr) continue;
    objects[row]->for_each_child([&](const JsonValue& child) {
      if (std::exchange(members[*place++].values[row], &child) != nullptr) repeated_key = child.key;
    });
  }
  return members;
}

Column JsonColumns::structs(const JsonValues& values, const Type& min_schema) {
  std::vector<JsonMember> own = members(values);
  std::unordered_map<std::string, JsonValues> by_key;
  arrow::FieldVector fields = min_schema->fields();
  const bool had_objects = min_schema->id() == arrow::Type::STRUCT;
  for (JsonMember& member : own) {
    if (!had_objects || !static_cast<const arrow::StructType&>(*min_schema).GetFieldByName(member.key)) {
      fields.push_back(
          struct_field(member.key, arrow::null(), had_objects ? NullMeans::MissingKey : NullMeans::Unknown));
    }
    by_key.emplace(member.key, std::move(member.values));
  }
  std::vector<Column> columns;
  columns.reserve(fields.size());
  for (Field& field : fields) {
    const JsonValues& children = by_key.try_emplace(field->name(), values.size()).first->second;
    const auto [meaning, spells_nulls] = options_.keep_json
                                             ? meaning_of_nulls(values, children, null_means(*field))
                                             : std::pair{NullMeans::Unknown, false};
    if (spells_nulls && !is_json(*field->type()) && json_cause == TypeNote::JsonAsBefore)
      json_cause = TypeNote::NullOrMissing;
    const auto is_there = [](const JsonValue* value) { return value != nullptr; };
    columns.push_back(spells_nulls ? as_json_column(spelled_in_json(children, is_there, true))
                                   : inner_column(children, field->type()));
    field = struct_field(field->name(), columns.back()->type(), meaning);
  }
  return std::make_shared<arrow::StructArray>(arrow::struct_(fields), std::ssize(values), columns,
                                              json_validity(values));
}

Column JsonColumns::lists(const JsonValues& values, const Type& min_schema) {
  JsonValues items;
  std::vector<std::int32_t> offsets{0};
  offsets.reserve(values.size() + 1);
  for (const JsonValue* list : values) {
    if (list != nullptr) list->for_each_child([&](const JsonValue& item) { items.push_back(&item); });
    offsets.push_back(static_cast<std::int32_t>(items.size()));
  }
  const Column column =
      inner_column(items, min_schema->num_fields() == 0 ? min_schema : min_schema->field(0)->type());
  return std::make_shared<arrow::ListArray>(arrow::list(column->type()), std::ssize(values),
                                            arrow::Buffer::FromVector(std::move(offsets)), column,
                                            json_validity(values));
}

Column JsonColumns::numbers(const JsonValues& values, const Type& min_schema, bool all_whole) {
  const arrow::Type::type id = min_schema->id();
  if (id != arrow::Type::NA && !arrow::is_numeric(id) && !arrow::is_decimal(id)) return nullptr;
  const std::vector<std::string_view> cells = spellings_of(values);
  if (arrow::is_decimal(id) || arrow::is_integer(id)) {
    if (Column same = convert_cells(cells, min_schema, {.decimal = '.'})) return same;
  }
  if (all_whole && !arrow::is_floating(id)) return convert_cells(cells, arrow::int64(), {.decimal = '.'});
  if (Column exact = exact_doubles(cells); exact || options_.keep_json) return exact;
  Column rounded = convert_cells(cells, arrow::float64(), {.decimal = '.'});
  const auto inexact =
      std::ranges::find_if(cells, [](const auto& cell) { return !exact_doubles({&cell, 1}); });
  if (rounded) loss = {.kind = TypeNote::Rounded, .cell = std::string{inexact->substr(0, 80)}};
  return rounded;
}

/// JSON has no times, so a string is one only where another file shows that its column holds times.
Column JsonColumns::strings(const JsonValues& values, const Type& min_schema) const {
  if (min_schema->id() == arrow::Type::NA || is_text_type(*min_schema)) return text_column(values);
  if (min_schema->id() != arrow::Type::TIMESTAMP && min_schema->id() != arrow::Type::DATE32) return nullptr;
  const Column times = infer_cells(spellings_of(values), min_schema, options_.dialect);
  const bool all_fit = !is_text_type(*times->type()) &&
                       times->length() - times->null_count() == std::ranges::count_if(values, has_value);
  return all_fit ? times : text_column(values);
}

Column JsonColumns::typed(const JsonValues& values, const Type& min_schema) {
  std::bitset<7> kinds;
  for (const JsonValue* value : values) {
    if (has_value(value)) kinds[static_cast<std::size_t>(value->kind)] = true;
  }
  const auto has = [&](JsonKind kind) { return kinds.test(static_cast<std::size_t>(kind)); };
  if (kinds.none()) return must(arrow::MakeArrayOfNull(min_schema, std::ssize(values)));
  if (kinds.count() > (has(JsonKind::Integer) && has(JsonKind::Real) ? 2 : 1)) return nullptr;
  const arrow::Type::type id = min_schema->id();
  const bool is_new = id == arrow::Type::NA;
  if (has(JsonKind::Object))
    return is_new || id == arrow::Type::STRUCT ? structs(values, min_schema) : nullptr;
  if (has(JsonKind::List)) return is_new || arrow::is_list(id) ? lists(values, min_schema) : nullptr;
  if (has(JsonKind::String)) return strings(values, min_schema);
  if (!has(JsonKind::Bool)) return numbers(values, min_schema, !has(JsonKind::Real));
  return is_new || id == arrow::Type::BOOL ? convert_cells(spellings_of(values), arrow::boolean(), {})
                                           : nullptr;
}

Column JsonColumns::inner_column(const JsonValues& values, const Type& min_schema) {
  if (Column column = typed(values, min_schema)) return column;
  if (options_.keep_json) {
    if (!is_json(*min_schema)) json_cause = TypeNote::KeptAsJson;
    return json_column(values);
  }
  loss = {TypeNote::MixedJson};
  return text_column(values);
}

Column json_column(const JsonValues& values) {
  return as_json_column(spelled_in_json(values, has_value, true));
}

Column text_column(const JsonValues& values) { return spelled_in_json(values, has_value, false); }

Column json_cells(Cells cells) {
  JsonDocuments documents;
  for (const std::string_view cell : cells) {
    if (documents.add(cell.empty() ? "null" : cell)) return nullptr;
  }
  return json_column(documents.roots());
}

Column unquoted_text(const Column& column) {
  Column texts = to_text(column);
  if (!is_json(*column->type())) return texts;
  JsonDocuments documents;
  for (const auto cell : static_cast<const arrow::StringArray&>(*texts)) {
    if (const auto fault = documents.add(cell.value_or("null")))
      throw InvalidData{"in a column of JSON values, " + *fault};
  }
  return text_column(documents.roots());
}

Column without_json(const Column& column) {
  if (is_json(*column->type())) return unquoted_text(column);
  if (column->type_id() != arrow::Type::STRUCT && !arrow::is_list_like(column->type_id())) return column;
  const std::shared_ptr<arrow::ArrayData> data = column->data()->Copy();
  arrow::FieldVector fields = column->type()->fields();
  for (std::size_t i = 0; i < fields.size(); ++i) {
    data->child_data[i] = without_json(arrow::MakeArray(data->child_data[i]))->data();
    fields[i] = fields[i]->WithType(data->child_data[i]->type);
    if (null_means(*fields[i]) != NullMeans::Unknown) fields[i] = fields[i]->RemoveMetadata();
  }
  data->type = with_fields(column->type(), fields);
  return arrow::MakeArray(data);
}

}  // namespace troupe::datasets
