// Reads JSON Lines, and JSON lists. Arrow's own reader fails on a column that changes type, and rounds long
// ids.

#include <troupe/runtime/error.hpp>

#include "formats/cells.hpp"
#include "formats/json_list.hpp"
#include "formats/paths.hpp"
#include "formats/records.hpp"
#include "formats/render.hpp"

#include <arrow/array/builder_binary.h>
#include <arrow/array/builder_primitive.h>
#include <arrow/util/bitmap_builders.h>
#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <charconv>
#include <istream>
#include <span>
#include <unordered_map>

namespace troupe::datasets {
namespace {

constexpr std::size_t deepest_json = 48;
constexpr std::size_t most_json_keys = 4096;
/// Each key takes room in every row, whether the row has it or not.
constexpr std::size_t most_json_cells = std::size_t{1} << 28U;
constexpr std::size_t sparse_batch_cells = std::size_t{1} << 22U;

struct JsonValue {
  enum class Kind : std::uint8_t { Null, Bool, Integer, Real, String, List, Object };

  Kind kind = Kind::Null;
  std::string text;  ///< A string's content, or how a number or truth was spelled.
  std::string key;   ///< In the object that holds it.
  std::vector<JsonValue> children;

  void append_to(std::string& json) const {
    if (kind == Kind::String) {
      append_json_string(json, text);
      return;
    }
    if (kind != Kind::List && kind != Kind::Object) {
      json += text;
      return;
    }
    json += kind == Kind::List ? '[' : '{';
    for (const JsonValue& child : children) {
      if (&child != children.data()) json += ',';
      if (kind == Kind::Object) append_json_key(json, child.key);
      child.append_to(json);
    }
    json += kind == Kind::List ? ']' : '}';
  }
};

/// Receives nlohmann's parsing events for one row.
class JsonTree {
 public:
  using Kind = JsonValue::Kind;

  bool null() { return add(Kind::Null, "null"); }
  bool boolean(bool value) { return add(Kind::Bool, value ? "true" : "false"); }
  bool number_integer(std::int64_t value) { return add(Kind::Integer, std::to_string(value)); }
  bool number_unsigned(std::uint64_t value) { return add(Kind::Integer, std::to_string(value)); }
  bool number_float(double /*value*/, const std::string& text) {
    return add(text.find_first_of(".eE") == std::string::npos ? Kind::Integer : Kind::Real, text);
  }
  bool string(std::string& text) { return add(Kind::String, std::move(text)); }
  bool binary(nlohmann::json::binary_t& /*bytes*/) { return false; }
  bool start_object(std::size_t /*size*/) { return open(Kind::Object); }
  bool start_array(std::size_t /*size*/) { return open(Kind::List); }
  bool end_object() { return end_array(); }
  bool end_array() {
    open_.pop_back();
    return true;
  }
  bool key(std::string& name) {
    key_ = std::move(name);
    return true;
  }
  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) {
    problem = fmt::format("the JSON is broken at character {}", position);
    return false;
  }

  JsonValue root;
  std::string problem;

 private:
  bool add(Kind kind, std::string text) {
    JsonValue& value = open_.empty() ? root : open_.back()->children.emplace_back();
    value = {kind, std::move(text), std::exchange(key_, {})};
    return true;
  }
  bool open(Kind kind) {
    add(kind, {});
    open_.push_back(open_.empty() ? &root : &open_.back()->children.back());
    if (open_.size() > deepest_json) problem = fmt::format("it is nested past the limit of {}", deepest_json);
    return problem.empty();
  }

  std::vector<JsonValue*> open_;
  std::string key_;
};

/// One for each row of a column; null where it has no value.
using JsonValues = std::vector<const JsonValue*>;

Column json_column(const JsonValues& values, const Type& floor);

const JsonValue* unless_null(const JsonValue& value) {
  return value.kind == JsonValue::Kind::Null ? nullptr : &value;
}

/// Objects whose keys differ so much that their columns would have more than `most_json_cells`.
struct TooSparse : std::exception {
  explicit TooSparse(std::size_t cells) : cells{cells} {}
  std::size_t cells;
};

/// The values under each key of some objects, with the keys in the order of their first use.
std::vector<std::pair<std::string, JsonValues>> json_members(const JsonValues& objects) {
  std::vector<std::pair<std::string, JsonValues>> members;
  std::unordered_map<std::string_view, std::size_t> places;
  std::vector<std::uint16_t> place_of_each;
  for (const JsonValue* object : objects) {
    if (object == nullptr) continue;
    for (const JsonValue& child : object->children) {
      const auto [place, is_new] = places.try_emplace(child.key, members.size());
      if (is_new) members.emplace_back(child.key, JsonValues{});
      if (members.size() > most_json_keys) {
        throw LimitExceeded{
            fmt::format("JSON objects have more than the limit of {} different keys", most_json_keys)};
      }
      place_of_each.push_back(static_cast<std::uint16_t>(place->second));
    }
  }
  if (members.size() * objects.size() > most_json_cells) throw TooSparse{members.size() * objects.size()};
  for (auto& [key, values] : members) values.resize(objects.size());
  auto place = place_of_each.begin();
  for (std::size_t row = 0; row < objects.size(); ++row) {
    if (objects[row] == nullptr) continue;
    for (const JsonValue& child : objects[row]->children) members[*place++].second[row] = unless_null(child);
  }
  return members;
}

std::shared_ptr<arrow::Buffer> json_validity(const JsonValues& values) {
  std::vector<std::uint8_t> present(values.size());
  std::ranges::transform(values, present.begin(), [](const JsonValue* value) { return value != nullptr; });
  return must(arrow::internal::BytesToBits(present));
}

Column json_objects(const JsonValues& values, const Type& floor) {
  auto members = json_members(values);
  arrow::FieldVector fields = floor->fields();
  for (const auto& [name, member] : members) {
    if (std::ranges::count(fields, name, &arrow::Field::name) == 0)
      fields.push_back(arrow::field(name, arrow::null()));
  }
  std::vector<Column> columns;
  for (auto& field : fields) {
    const auto member = std::ranges::find(members, field->name(), [](auto& entry) { return entry.first; });
    columns.push_back(
        json_column(member == members.end() ? JsonValues(values.size()) : member->second, field->type()));
    field = field->WithType(columns.back()->type());
  }
  return std::make_shared<arrow::StructArray>(arrow::struct_(fields), std::ssize(values), columns,
                                              json_validity(values));
}

Column json_lists(const JsonValues& values, const Type& floor) {
  JsonValues items;
  std::vector<std::int32_t> offsets{0};
  for (const JsonValue* list : values) {
    if (list != nullptr) std::ranges::transform(list->children, std::back_inserter(items), unless_null);
    offsets.push_back(static_cast<std::int32_t>(items.size()));
  }
  const Column column = json_column(items, floor->field(0)->type());
  return std::make_shared<arrow::ListArray>(arrow::list(column->type()), std::ssize(values),
                                            arrow::Buffer::FromVector(offsets), column,
                                            json_validity(values));
}

Column json_texts(const JsonValues& values) {
  arrow::StringBuilder builder;
  for (const JsonValue* value : values) {
    std::string json;
    if (value != nullptr && value->kind != JsonValue::Kind::String) value->append_to(json);
    must(value == nullptr ? builder.AppendNull() : builder.Append(json.empty() ? value->text : json));
  }
  return must(builder.Finish());
}

Column json_column(const JsonValues& values, const Type& floor) {
  static const std::array<Type, 7> types{arrow::null(),
                                         arrow::boolean(),
                                         arrow::int64(),
                                         arrow::float64(),
                                         arrow::utf8(),
                                         arrow::list(arrow::null()),
                                         arrow::struct_(arrow::FieldVector{})};
  Type type = floor;
  std::array<bool, types.size()> seen{};
  for (const JsonValue* value : values) {
    const auto kind = static_cast<std::size_t>(value == nullptr ? JsonValue::Kind::Null : value->kind);
    if (!std::exchange(seen[kind], true)) type = widen(type, types[kind]);
  }
  if (type->id() == arrow::Type::STRUCT) return json_objects(values, type);
  if (type->id() == arrow::Type::LIST) return json_lists(values, type);
  if (type->id() == arrow::Type::STRING) return json_texts(values);
  std::vector<std::string_view> cells(values.size());
  std::ranges::transform(values, cells.begin(),
                         [](auto* value) { return value ? value->text : std::string_view{}; });
  // A long whole number that is past int64 too, or sits among fractions, stays text.
  const Column column = convert_cells(cells, type, {.decimal = '.'});
  return column ? column : json_texts(values);
}

Batch json_batch(std::span<const JsonValue> rows, const Reading& reading) try {
  JsonValues objects(rows.size());
  std::ranges::transform(rows, objects.begin(), unless_null);
  std::vector<std::string> names;
  std::vector<Column> columns;
  for (const auto& [name, values] : json_members(objects)) {
    if (!reading.wants(name)) continue;
    const bool as_text = reading.options.as_text || reading.options.types.contains(name);
    names.push_back(name);
    columns.push_back(json_column(values, as_text ? arrow::utf8() : type_in(reading.floor, name)));
  }
  return batch_of(names, columns, std::ssize(rows));
} catch (const LimitExceeded& error) {
  throw LimitExceeded{reading.part.path + ": " + error.what()};
}

/// As one batch, or as several if one would be too large.
void emit_json(std::span<const JsonValue> rows, std::uint64_t skipped, const Reading& reading) try {
  reading.emit(json_batch(rows, reading), skipped);
} catch (const TooSparse& sparse) {
  if (rows.size() == 1) {
    throw LimitExceeded{
        fmt::format("{}: the objects of one row, times their different keys, are past the limit of {}",
                    reading.part.path, most_json_cells)};
  }
  const std::size_t share = std::max<std::size_t>(1, rows.size() * sparse_batch_cells / sparse.cells);
  for (std::size_t first = 0; first < rows.size(); first += share)
    emit_json(rows.subspan(first, std::min(share, rows.size() - first)), std::exchange(skipped, 0), reading);
}

/// After broken JSON there is no telling where the next row begins, so no row of a list is ever skipped.
void read_json_list(const Reading& reading) {
  JsonListText text{reading};
  std::istream stream{&text};
  std::vector<JsonValue> rows;
  std::uint64_t emitted = 0;
  while (text.next_object()) {
    if (!rows.empty() && text.position() - emitted >= reading.options.block_bytes) {
      emit_json(std::exchange(rows, {}), 0, reading);
      emitted = text.position();
    }
    JsonTree tree;
    if (!nlohmann::json::sax_parse(stream, &tree, nlohmann::json::input_format_t::json, /*strict=*/false))
      text.refuse("in a row of the JSON list, " + tree.problem);
    rows.push_back(std::move(tree.root));
  }
  emit_json(rows, 0, reading);
}

}  // namespace

void read_json_lines(const Reading& reading) {
  if (reading.part.layout.json_list) {
    read_json_list(reading);
    return;
  }
  RecordChunks chunks{reading};
  while (const auto chunk = chunks.next()) {
    std::vector<JsonValue> rows;
    std::uint64_t skipped = 0;
    for_each_line(*chunk, [&](std::string_view line, std::size_t offset) {
      if (trimmed(line).empty()) return;
      JsonTree tree;
      const bool parsed = nlohmann::json::sax_parse(line, &tree);
      if (parsed && tree.root.kind == JsonValue::Kind::Object) {
        rows.push_back(std::move(tree.root));
        return;
      }
      ++skipped;
      if (reading.options.skip_bad_rows) return;
      throw InvalidData{fmt::format(
          "{}: {}; a JSON file must have one object on each line, or be one list of objects. Fix it, or use "
          "--skip-bad-rows",
          chunks.place_of(offset), parsed ? "this is no object" : tree.problem)};
    });
    emit_json(rows, skipped, reading);
  }
}

}  // namespace troupe::datasets
