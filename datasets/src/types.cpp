#include "types.hpp"

#include <arrow/extension/json.h>
#include <arrow/util/decimal.h>
#include <arrow/util/key_value_metadata.h>

#include <algorithm>
#include <array>
#include <unordered_map>

namespace troupe::datasets {
namespace {

constexpr const char* null_means_key = "troupe.null_means";
constexpr std::array<std::string_view, 4> null_means_words{"", "nothing", "null", "missing"};

bool same_null_meanings(const arrow::FieldVector& first, const arrow::FieldVector& second) {
  return std::ranges::equal(first, second, [](const Field& one, const Field& other) {
    return null_means(*one) == null_means(*other) &&
           same_null_meanings(one->type()->fields(), other->type()->fields());
  });
}

Field widen_field(const Field& first, const Field& second) {
  const NullMeans one = null_means(*first);
  const NullMeans other = null_means(*second);
  const Type type = widen(first->type(), second->type());
  if (one == other) return first->WithType(type);
  if (std::min(one, other) <= NullMeans::Nothing)
    return struct_field(first->name(), type, std::max(one, other));
  // Only JSON can tell a null from a missing key, by spelling the null.
  return struct_field(first->name(), json_type(), NullMeans::MissingKey);
}

Field missing_in_some_rows(const Field& field) {
  if (null_means(*field) == NullMeans::Unknown) return field;
  return widen_field(field, struct_field(field->name(), arrow::null(), NullMeans::MissingKey));
}

arrow::FieldVector widen_fields(arrow::FieldVector fields, const arrow::FieldVector& others) {
  std::unordered_map<std::string, std::size_t> places;
  const std::size_t own_count = fields.size();
  std::vector<bool> in_both(own_count + others.size());
  for (std::size_t place = 0; place < fields.size(); ++place) {
    fields[place] = fields[place]->WithNullable(true);
    places.emplace(fields[place]->name(), place);
  }
  for (const auto& other : others) {
    const auto [place, is_new] = places.emplace(other->name(), fields.size());
    if (is_new) {
      fields.push_back(missing_in_some_rows(other->WithNullable(true)));
    } else {
      fields[place->second] = widen_field(fields[place->second], other);
      in_both[place->second] = true;
    }
  }
  for (std::size_t place = 0; place < own_count; ++place) {
    if (!in_both[place]) fields[place] = missing_in_some_rows(fields[place]);
  }
  return fields;
}

Type widen_lists(const Type& first, const Type& second) {
  const Type item = widen(first->field(0)->type(), second->field(0)->type());
  if (first->id() == arrow::Type::LARGE_LIST || second->id() == arrow::Type::LARGE_LIST)
    return arrow::large_list(item);
  const auto size_of = [](const Type& list) {
    const bool is_fixed = list->id() == arrow::Type::FIXED_SIZE_LIST;
    return is_fixed ? static_cast<const arrow::FixedSizeListType&>(*list).list_size() : -1;
  };
  const bool same_size = size_of(first) >= 0 && size_of(first) == size_of(second);
  return same_size ? arrow::fixed_size_list(item, size_of(first)) : arrow::list(item);
}

/// A time without a zone is no instant, so it does not mix with one that has a zone.
Type widen_timestamps(const arrow::TimestampType& first, const arrow::TimestampType& second) {
  if (first.timezone().empty() != second.timezone().empty()) return arrow::utf8();
  return arrow::timestamp(std::max(first.unit(), second.unit()),
                          first.timezone() == second.timezone() ? first.timezone() : "UTC");
}

/// How many digits an integer or a decimal has before its point, and after it.
std::pair<int, int> digits_of(const Type& type) {
  if (arrow::is_integer(type->id())) return {must(arrow::MaxDecimalDigitsForInteger(type->id())), 0};
  const auto& decimal = static_cast<const arrow::DecimalType&>(*type);
  return {decimal.precision() - decimal.scale(), decimal.scale()};
}

Type widen_to_decimal(const Type& first, const Type& second) {
  const auto [first_whole, first_scale] = digits_of(first);
  const auto [second_whole, second_scale] = digits_of(second);
  const int scale = std::max(first_scale, second_scale);
  const int digits = std::max(first_whole, second_whole) + scale;
  if (first->id() == arrow::Type::DECIMAL256 || second->id() == arrow::Type::DECIMAL256)
    return arrow::decimal256(std::min(digits, arrow::Decimal256Type::kMaxPrecision), scale);
  return arrow::decimal128(std::min(digits, arrow::Decimal128Type::kMaxPrecision), scale);
}

/// Null where Arrow's own rules hold.
Type widen_numbers(const Type& first, const Type& second) {
  for (const auto& [one, other] : {std::pair{first->id(), second->id()}, {second->id(), first->id()}}) {
    if (arrow::is_decimal(one) && arrow::is_floating(other)) return arrow::float64();
    if (arrow::is_decimal(one) && (arrow::is_decimal(other) || arrow::is_integer(other)))
      return widen_to_decimal(first, second);
    if (one == arrow::Type::UINT64 && arrow::is_signed_integer(other)) return widen_to_decimal(first, second);
  }
  return nullptr;
}

/// Null unless the two are nested in the same way.
Type widen_nested(const Type& first, const Type& second) {
  if (arrow::is_list(first->id()) && arrow::is_list(second->id())) return widen_lists(first, second);
  if (first->id() != second->id()) return nullptr;
  if (first->id() == arrow::Type::STRUCT)
    return arrow::struct_(widen_fields(first->fields(), second->fields()));
  if (first->id() != arrow::Type::MAP) return nullptr;
  const auto& one = static_cast<const arrow::MapType&>(*first);
  const auto& other = static_cast<const arrow::MapType&>(*second);
  return arrow::map(widen(one.key_type(), other.key_type()), widen(one.item_type(), other.item_type()));
}

}  // namespace

const Type& json_type() {
  static const Type type = arrow::extension::json();
  return type;
}

bool is_json(const arrow::DataType& type) {
  return type.id() == arrow::Type::EXTENSION &&
         static_cast<const arrow::ExtensionType&>(type).extension_name() == "arrow.json";
}

Column as_json_column(const Column& texts) { return arrow::ExtensionType::WrapArray(json_type(), texts); }

bool is_text_type(const arrow::DataType& type) {
  if (type.id() == arrow::Type::DICTIONARY)
    return is_text_type(*static_cast<const arrow::DictionaryType&>(type).value_type());
  return arrow::is_string(type.id()) || type.id() == arrow::Type::STRING_VIEW;
}

bool holds_type(const arrow::DataType& type, const std::function<bool(const arrow::DataType&)>& test) {
  return test(type) || std::ranges::any_of(type.fields(), [&](const Field& field) {
           return holds_type(*field->type(), test);
         });
}

Type with_fields(const Type& outer, const arrow::FieldVector& fields) {
  switch (outer->id()) {
    case arrow::Type::STRUCT:
      return arrow::struct_(fields);
    case arrow::Type::LIST:
      return arrow::list(fields[0]);
    case arrow::Type::LARGE_LIST:
      return arrow::large_list(fields[0]);
    case arrow::Type::FIXED_SIZE_LIST:
      return arrow::fixed_size_list(fields[0],
                                    static_cast<const arrow::FixedSizeListType&>(*outer).list_size());
    case arrow::Type::MAP:
      return must(arrow::MapType::Make(fields[0], static_cast<const arrow::MapType&>(*outer).keys_sorted()));
    default:
      return outer;
  }
}

Type changed_type(const Type& type, const std::function<Type(const Type&)>& change) {
  const Type outer = change(type);
  arrow::FieldVector fields = outer->fields();
  for (Field& field : fields) field = field->WithType(changed_type(field->type(), change));
  return with_fields(outer, fields);
}

Type decoded_type(const Type& type) {
  if (type->id() != arrow::Type::DICTIONARY) return type;
  return static_cast<const arrow::DictionaryType&>(*type).value_type();
}

NullMeans null_means(const arrow::Field& field) {
  const int index = field.metadata() ? field.metadata()->FindKey(null_means_key) : -1;
  if (index < 0) return NullMeans::Unknown;
  const auto* word = std::ranges::find(null_means_words, field.metadata()->value(index));
  return word == null_means_words.end() ? NullMeans::Unknown
                                        : static_cast<NullMeans>(word - null_means_words.begin());
}

Field struct_field(const std::string& name, const Type& type, NullMeans meaning) {
  if (meaning == NullMeans::Unknown) return arrow::field(name, type);
  const std::string word{null_means_words.at(static_cast<std::size_t>(meaning))};
  return arrow::field(name, type, arrow::key_value_metadata({null_means_key}, {word}));
}

bool same_columns(const Schema& first, const Schema& second) {
  return first->Equals(*second) && same_null_meanings(first->fields(), second->fields());
}

Type widen(const Type& first, const Type& second) {
  using Id = arrow::Type;
  const auto are = [&](Id::type one, Id::type other) { return first->id() == one && second->id() == other; };
  if (first->Equals(second) && same_null_meanings(first->fields(), second->fields())) return first;
  if (second->id() == Id::NA) return first;
  if (first->id() == Id::NA) return second;
  if (are(Id::DATE32, Id::TIMESTAMP)) return widen(arrow::timestamp(arrow::TimeUnit::SECOND), second);
  if (are(Id::TIMESTAMP, Id::DATE32)) return widen(first, arrow::timestamp(arrow::TimeUnit::SECOND));
  if (is_json(*first) || is_json(*second)) return json_type();
  if ((first->id() == Id::DICTIONARY) != (second->id() == Id::DICTIONARY))
    return widen(decoded_type(first), decoded_type(second));
  if (are(Id::TIMESTAMP, Id::TIMESTAMP)) {
    return widen_timestamps(static_cast<const arrow::TimestampType&>(*first),
                            static_cast<const arrow::TimestampType&>(*second));
  }
  if (Type nested = widen_nested(first, second)) return nested;
  if (Type number = widen_numbers(first, second)) return number;
  const auto merged =
      arrow::field("", first)->MergeWith(arrow::field("", second), arrow::Field::MergeOptions::Permissive());
  if (merged.ok()) return (*merged)->type();
  return first->id() == Id::LARGE_STRING || second->id() == Id::LARGE_STRING ? arrow::large_utf8()
                                                                             : arrow::utf8();
}

Schema widen(const Schema& first, const Schema& second) {
  if (!first) return second;
  if (!second || same_columns(first, second)) return first;
  return arrow::schema(widen_fields(first->fields(), second->fields()));
}

bool falls_to_text(const Type& narrow, const Type& wide) {
  if (narrow->id() == arrow::Type::NA || is_json(*narrow)) return false;
  if (is_json(*wide)) return true;
  if (arrow::is_binary(wide->id()))
    return !arrow::is_binary(decoded_type(narrow)->id()) && narrow->id() != arrow::Type::FIXED_SIZE_BINARY;
  if (is_text_type(*wide)) return !is_text_type(*narrow);
  if (narrow->num_fields() == 0 || wide->num_fields() == 0) return false;
  if (wide->id() != arrow::Type::STRUCT)
    return falls_to_text(narrow->field(0)->type(), wide->field(0)->type());
  return std::ranges::any_of(narrow->fields(), [&](const Field& field) {
    const Field same = static_cast<const arrow::StructType&>(*wide).GetFieldByName(field->name());
    return same && falls_to_text(field->type(), same->type());
  });
}

Type type_in(const Schema& schema, const std::string& name) {
  const auto field = schema ? schema->GetFieldByName(name) : nullptr;
  return field ? field->type() : arrow::null();
}

bool has_local_zone(const arrow::DataType& type) {
  if (type.id() != arrow::Type::TIMESTAMP) return false;
  const std::string& zone = static_cast<const arrow::TimestampType&>(type).timezone();
  return !zone.empty() && zone != "UTC";
}

}  // namespace troupe::datasets
