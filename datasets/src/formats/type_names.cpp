#include "formats/type_names.hpp"

#include <troupe/runtime/error.hpp>

#include "formats/paths.hpp"
#include "types.hpp"

#include <charconv>
#include <map>

namespace troupe::datasets {
namespace {

/// Short names first, and then those that `troupe data schema` prints.
const std::vector<std::pair<std::string, Type>>& named_types() {
  static const auto types = [] {
    std::vector<std::pair<std::string, Type>> all{
        {"float32", arrow::float32()},
        {"float64", arrow::float64()},
        {"date", arrow::date32()},
        {"time", arrow::time64(arrow::TimeUnit::MICRO)},
        {"timestamp", arrow::timestamp(arrow::TimeUnit::MICRO)},
        {"timestamptz", arrow::timestamp(arrow::TimeUnit::MICRO, "UTC")},
        {"json", json_type()}};
    const std::vector<Type> others{arrow::boolean(), arrow::date32(), json_type()};
    for (const auto* kind : {&others, &arrow::NumericTypes(), &arrow::BaseBinaryTypes(),
                             &arrow::TemporalTypes(), &arrow::DurationTypes()}) {
      for (const Type& type : *kind) all.emplace_back(type->ToString(), type);
    }
    return all;
  }();
  return types;
}

/// Such as "decimal(18,2)" or "decimal128(18, 2)".
Type decimal_named(std::string_view name) {
  const std::size_t open = name.find('(');
  const std::size_t comma = name.find(',', open);
  if (comma == std::string_view::npos || !name.ends_with(')')) return nullptr;
  const std::string_view kind = name.substr(0, open);
  if (kind != "decimal" && kind != "decimal128" && kind != "decimal256") return nullptr;
  const auto number = [&](std::size_t begin, std::size_t end) {
    const std::string_view digits = trimmed(name.substr(begin, end - begin));
    std::int32_t value = -1;
    return std::from_chars(digits.begin(), digits.end(), value).ptr == digits.end() ? value : -1;
  };
  const std::int32_t digits = number(open + 1, comma);
  const std::int32_t scale = number(comma + 1, name.size() - 1);
  if (scale < 0 || scale > digits) return nullptr;
  const bool is_wide = kind == "decimal256" || digits > arrow::Decimal128Type::kMaxPrecision;
  return arrow::DecimalType::Make(is_wide ? arrow::Type::DECIMAL256 : arrow::Type::DECIMAL128, digits, scale)
      .ValueOr(nullptr);
}

/// Such as "timestamp[ms, tz=Europe/Oslo]".
Type zoned_timestamp_named(std::string_view name) {
  for (const arrow::TimeUnit::type unit : arrow::TimeUnit::values()) {
    std::string start = arrow::timestamp(unit)->ToString();
    start.replace(start.size() - 1, 1, ", tz=");
    if (name.starts_with(start) && name.ends_with(']'))
      return arrow::timestamp(unit, std::string{name.substr(start.size(), name.size() - start.size() - 1)});
  }
  return nullptr;
}

Type type_or_null(const std::string& name) {
  const auto found = std::ranges::find(named_types(), name, &std::pair<std::string, Type>::first);
  if (found != named_types().end()) return found->second;
  const Type decimal = decimal_named(name);
  return decimal ? decimal : zoned_timestamp_named(name);
}

}  // namespace

Type type_named(const std::string& name) {
  if (Type type = type_or_null(name)) return type;
  throw InvalidArgument{
      "there is no type \"" + name +
      "\"; use string, bool, int8 to int64, uint8 to uint64, float32, float64, "
      "decimal(DIGITS,SCALE), date, time, timestamp, timestamptz, binary, or json for lists "
      "and objects"};
}

std::optional<std::string> name_of_type(const Type& type) {
  const Type values = decoded_type(type);
  for (const auto& [name, named] : named_types()) {
    if (named->Equals(values)) return name;
  }
  return type_or_null(values->ToString()) ? std::optional{values->ToString()} : std::nullopt;
}

}  // namespace troupe::datasets
