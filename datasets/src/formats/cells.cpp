#include "formats/cells.hpp"

#include <troupe/runtime/error.hpp>

#include "formats/paths.hpp"

#include <arrow/array/builder_binary.h>
#include <arrow/array/builder_primitive.h>
#include <arrow/compute/cast.h>

#include <algorithm>
#include <charconv>

namespace troupe::datasets {
namespace {

constexpr bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

/// A number as programs write it. A code such as 007, or a telephone number, is not one.
template <class Number>
std::optional<Number> plain_number(std::string_view text) {
  constexpr std::size_t shortest_telephone = 8;
  const auto is_whole = [](std::string_view digits) { return std::ranges::all_of(digits, is_digit); };
  if (text.starts_with('+')) {
    text.remove_prefix(1);
    if (text.starts_with('-') || (text.size() >= shortest_telephone && is_whole(text))) return std::nullopt;
  }
  const std::string_view digits = text.substr(text.starts_with('-') ? 1 : 0);
  if (digits.size() > 1 && digits[0] == '0' && is_digit(digits[1])) return std::nullopt;
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || end != text.data() + text.size()) return std::nullopt;
  if constexpr (std::is_floating_point_v<Number>) {
    if (std::abs(value) >= largest_exact_double && is_whole(digits)) return std::nullopt;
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

template <class Builder>
Column number_cells(Cells cells, std::optional<char> decimal) {
  using Number = typename Builder::value_type;
  if (decimal != ',' || std::is_integral_v<Number>) {
    if (Column plain = parse_cells<Builder>(cells, plain_number<Number>)) return plain;
  }
  if (decimal) {
    return parse_cells<Builder>(cells, [&](std::string_view cell) {
      const auto plain = respell_number(cell, *decimal);
      return plain ? plain_number<Number>(*plain) : std::nullopt;
    });
  }
  // Only a column that reads one way is a number: 1,234 alone might be either of two.
  const Column by_point = number_cells<arrow::DoubleBuilder>(cells, '.');
  const Column by_comma = number_cells<arrow::DoubleBuilder>(cells, ',');
  if (by_point && by_comma && !by_point->Equals(by_comma)) return nullptr;
  if (!by_point && !by_comma) return nullptr;
  return number_cells<Builder>(cells, by_point ? '.' : ',');
}

std::optional<bool> truth_of(std::string_view cell) {
  const std::string word = lower_case(cell.substr(0, 6));
  return word == "true" || word == "false" ? std::optional{word == "true"} : std::nullopt;
}

Column cast_or_null(const Column& column, const Type& type) {
  return column ? arrow::compute::Cast(*column, type).ValueOr(nullptr) : nullptr;
}

}  // namespace

Type type_named(const std::string& name) {
  static const std::map<std::string, Type> types{{"string", arrow::utf8()},
                                                 {"bool", arrow::boolean()},
                                                 {"int32", arrow::int32()},
                                                 {"int64", arrow::int64()},
                                                 {"float32", arrow::float32()},
                                                 {"float64", arrow::float64()},
                                                 {"double", arrow::float64()},
                                                 {"date", arrow::date32()},
                                                 {"timestamp", arrow::timestamp(arrow::TimeUnit::MICRO)}};
  const auto found = types.find(name);
  if (found != types.end()) return found->second;
  throw InvalidArgument{"there is no type \"" + name +
                        "\"; use string, bool, int32, int64, float32, float64, date or timestamp"};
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

Column infer_cells(Cells cells, const Type& floor, const Dialect& dialect) {
  if (Column column = convert_cells(cells, floor, dialect)) return column;
  for (const Type& type :
       {arrow::int64(), arrow::float64(), arrow::boolean(), arrow::date32(),
        arrow::timestamp(arrow::TimeUnit::MICRO), arrow::timestamp(arrow::TimeUnit::MICRO, "UTC")}) {
    if (widen(floor, type)->id() == arrow::Type::STRING) continue;
    if (Column column = convert_cells(cells, type, dialect)) return column;
  }
  return text_cells(cells, false);
}

}  // namespace troupe::datasets
