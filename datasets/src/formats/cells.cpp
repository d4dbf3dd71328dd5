#include "formats/cells.hpp"

#include <troupe/runtime/error.hpp>

#include "formats/paths.hpp"

#include <arrow/array/builder_binary.h>
#include <arrow/array/builder_primitive.h>
#include <arrow/compute/cast.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>

namespace troupe::datasets {
namespace {

constexpr bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

bool is_whole(std::string_view digits) { return std::ranges::all_of(digits, is_digit); }

/// Such as 007, +4912345678 or the gene 2310009E13.
bool is_code(std::string_view text) {
  constexpr std::size_t shortest_telephone = 9;
  if (text.starts_with('+') && text.size() >= shortest_telephone && is_whole(text.substr(1))) return true;
  if (text.starts_with('+') || text.starts_with('-')) text.remove_prefix(1);
  if (text.size() > 1 && text[0] == '0' && is_digit(text[1])) return true;
  if (text.size() < 4 || (text[text.size() - 2] != 'E' && text[text.size() - 3] != 'E')) return false;
  const std::size_t mark = text.find('E');
  return mark > 1 && is_whole(text.substr(0, mark)) && is_whole(text.substr(mark + 1));
}

/// Such as 192.168.100.101, which would also read as a number with its thousands grouped.
bool is_address(std::string_view text) {
  constexpr std::size_t part = 3;
  return std::ranges::count(text, '.') == 3 && text.size() > 3 * (part + 1) && text.size() < 4 * (part + 1) &&
         std::ranges::all_of(
             std::array{3, 7, 11},
             [&](std::size_t back) { return text.substr(text.size() - back, part) <= "255"; });
}

enum class Typing : bool { Inferred, Given };

/// A number as programs write it. Unless the type is given, a code or an id too long for it is not one.
template <class Number, Typing How>
std::optional<Number> plain_number(std::string_view text) {
  if (How == Typing::Inferred && is_code(text)) return std::nullopt;
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || end != text.data() + text.size()) return std::nullopt;
  if constexpr (std::is_floating_point_v<Number> && How == Typing::Inferred) {
    if (std::abs(value) >= largest_exact_double && is_whole(text.substr(value < 0 ? 1 : 0)))
      return std::nullopt;
  }
  return value;
}

/// The number as programs write it, given its decimal mark, or nothing if its groups are not of three.
std::optional<std::string> respell_number(std::string_view text, char decimal) {
  const std::array<std::string_view, 6> marks{
      decimal == '.' ? "," : ".", " ", "'", "\u00A0", "\u202F", "\u2019"};
  std::string plain;
  for (const std::string_view minus : {"-", "\u2212"}) {
    if (!text.starts_with(minus)) continue;
    plain = "-";
    text.remove_prefix(minus.size());
  }
  std::size_t run = 0;
  bool grouped = false;
  while (!text.empty()) {
    const auto* mark = std::ranges::find_if(marks, [&](auto one) { return text.starts_with(one); });
    if (mark != marks.end()) {
      if (run == 0 || run > 3 || (grouped && run != 3)) return std::nullopt;
      text.remove_prefix(mark->size());
      grouped = true;
      run = 0;
    } else if (is_digit(text[0])) {
      plain += text[0];
      text.remove_prefix(1);
      ++run;
    } else {
      break;
    }
  }
  if (grouped && run != 3) return std::nullopt;
  if (text.starts_with(decimal)) return plain.append(".").append(text.substr(1));
  return plain.append(text);
}

template <class Builder, class Parse>
Column parse_cells(Cells cells, const Parse& parse) {
  Builder builder;
  must(builder.Reserve(std::ssize(cells)));
  for (const std::string_view padded : cells) {
    const std::string_view cell = trimmed(padded);
    if (cell.empty()) {
      builder.UnsafeAppendNull();
      continue;
    }
    const auto value = parse(cell);
    if (!value) return nullptr;
    builder.UnsafeAppend(*value);
  }
  return must(builder.Finish());
}

template <class Builder, Typing How = Typing::Inferred>
Column number_cells(Cells cells, std::optional<char> decimal) {
  using Number = typename Builder::value_type;
  if (decimal != ',' || std::is_integral_v<Number>) {
    if (Column plain = parse_cells<Builder>(cells, plain_number<Number, How>)) return plain;
  }
  if (decimal) {
    return parse_cells<Builder>(cells, [&](std::string_view cell) {
      const auto plain = respell_number(cell, *decimal);
      return plain ? plain_number<Number, How>(*plain) : std::nullopt;
    });
  }
  // Only a column that reads one way is a number: 1,234 alone might be either of two.
  const Column by_point = number_cells<arrow::DoubleBuilder, How>(cells, '.');
  const Column by_comma = number_cells<arrow::DoubleBuilder, How>(cells, ',');
  if (by_point && by_comma && !by_point->Equals(by_comma)) return nullptr;
  if (!by_point && !by_comma) return nullptr;
  return number_cells<Builder, How>(cells, by_point ? '.' : ',');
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

/// The numbers as programs write them, with every digit, or null if one is none or might be either of two.
Column respelled_cells(Cells cells, std::optional<char> decimal) {
  const auto read_by = number_cells<arrow::DoubleBuilder, Typing::Given>;
  if (!read_by(cells, decimal)) return nullptr;
  const char mark = decimal.value_or(read_by(cells, '.') ? '.' : ',');
  std::vector<std::string> numbers(cells.size());
  std::ranges::transform(cells, numbers.begin(), [&](auto cell) {
    return respell_number(trimmed(cell), mark).value_or(std::string{cell});
  });
  return text_cells(std::vector<std::string_view>{numbers.begin(), numbers.end()}, false);
}

/// The type that a name such as "decimal(18,2)" stands for, or null.
Type decimal_named(std::string_view name) {
  constexpr std::string_view start = "decimal(";
  const std::size_t comma = name.find(',');
  if (!name.starts_with(start) || !name.ends_with(')') || comma == std::string_view::npos) return nullptr;
  const auto number = [&](std::size_t begin, std::size_t end) {
    return plain_number<std::int32_t, Typing::Given>(trimmed(name.substr(begin, end - begin))).value_or(-1);
  };
  const std::int32_t digits = number(start.size(), comma);
  const std::int32_t scale = number(comma + 1, name.size() - 1);
  return scale < 0 || scale > digits ? nullptr : arrow::Decimal128Type::Make(digits, scale).ValueOr(nullptr);
}

Column cast_or_null(const Column& column, const Type& type) {
  return column ? arrow::compute::Cast(*column, type).ValueOr(nullptr) : nullptr;
}

}  // namespace

Type type_named(const std::string& name) {
  static const std::map<std::string, Type> types{
      {"string", arrow::utf8()},
      {"bool", arrow::boolean()},
      {"int32", arrow::int32()},
      {"int64", arrow::int64()},
      {"float32", arrow::float32()},
      {"float64", arrow::float64()},
      {"double", arrow::float64()},
      {"date", arrow::date32()},
      {"timestamp", arrow::timestamp(arrow::TimeUnit::MICRO)},
      {"timestamptz", arrow::timestamp(arrow::TimeUnit::MICRO, "UTC")}};
  const auto found = types.find(name);
  if (found != types.end()) return found->second;
  if (Type decimal = decimal_named(name)) return decimal;
  throw InvalidArgument{"there is no type \"" + name +
                        "\"; use string, bool, int32, int64, float32, float64, decimal(DIGITS,SCALE), date, "
                        "timestamp or timestamptz"};
}

Column text_cells(Cells cells, bool keep_empty) {
  std::int64_t bytes = 0;
  for (const std::string_view cell : cells) bytes += std::ssize(cell);
  arrow::StringBuilder builder;
  must(builder.Reserve(std::ssize(cells)));
  must(builder.ReserveData(bytes));
  for (const std::string_view cell : cells) {
    if (cell.empty() && !keep_empty) {
      builder.UnsafeAppendNull();
    } else {
      builder.UnsafeAppend(cell);
    }
  }
  return must(builder.Finish());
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
      return cast_or_null(number_cells<arrow::Int64Builder>(cells, dialect.decimal), type);
    case arrow::Type::FLOAT:
    case arrow::Type::DOUBLE:
      return cast_or_null(number_cells<arrow::DoubleBuilder>(cells, dialect.decimal), type);
    case arrow::Type::DATE32:
    case arrow::Type::TIMESTAMP:
      return cast_or_null(iso_dates(cells, dialect.date_order), type);
    case arrow::Type::STRING:
      return text_cells(cells, false);
    default:
      return nullptr;
  }
}

Column coerce_cells(Cells cells, const Type& type, const Dialect& dialect) {
  const arrow::Type::type id = type->id();
  if (id == arrow::Type::BOOL) return parse_cells<arrow::BooleanBuilder>(cells, given_truth_of);
  if (arrow::is_integer(id))
    return cast_or_null(number_cells<arrow::Int64Builder, Typing::Given>(cells, dialect.decimal), type);
  if (arrow::is_floating(id))
    return cast_or_null(number_cells<arrow::DoubleBuilder, Typing::Given>(cells, dialect.decimal), type);
  if (arrow::is_decimal(id)) return cast_or_null(respelled_cells(cells, dialect.decimal), type);
  return convert_cells(cells, type, dialect);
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

Column infer_cells(Cells cells, const Type& floor, const Dialect& dialect) {
  if (Column column = convert_cells(cells, floor, dialect)) return column;
  if (std::ranges::all_of(cells, [](auto cell) { return cell.empty() || is_address(trimmed(cell)); }))
    return text_cells(cells, false);
  for (const Type& type :
       {arrow::int64(), arrow::float64(), arrow::boolean(), arrow::date32(),
        arrow::timestamp(arrow::TimeUnit::MICRO), arrow::timestamp(arrow::TimeUnit::MICRO, "UTC")}) {
    if (widen(floor, type)->id() == arrow::Type::STRING) continue;
    if (Column column = convert_cells(cells, type, dialect)) return column;
  }
  return text_cells(cells, false);
}

}  // namespace troupe::datasets
