// Numbers, however people spell them.

#include "formats/cells.hpp"
#include "formats/parse_cells.hpp"
#include "types.hpp"

#include <arrow/array/builder_primitive.h>
#include <arrow/util/value_parsing.h>

#include <algorithm>
#include <array>
#include <charconv>

namespace troupe::datasets {
namespace {

bool is_whole(std::string_view digits) { return std::ranges::all_of(digits, is_digit); }

bool has_short_exponent(std::string_view text) {
  return text.size() >= 4 && (text[text.size() - 2] == 'E' || text[text.size() - 3] == 'E');
}

/// Such as 007, +4912345678 or the gene 2310009E13.
bool is_code(std::string_view text) {
  constexpr std::size_t shortest_telephone = 9;
  if (text.starts_with('+') && text.size() >= shortest_telephone && is_whole(text.substr(1))) return true;
  if (text.starts_with('+') || text.starts_with('-')) text.remove_prefix(1);
  if (text.size() > 1 && text[0] == '0' && is_digit(text[1])) return true;
  if (!has_short_exponent(text)) return false;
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

/// Most numbers are plain digits, or have a point among them, and need no closer look.
template <class Number>
[[gnu::always_inline]] inline bool read_simple_number(std::string_view cell, Number& number) {
  if (cell.empty() || (cell[0] == '0' && cell.size() > 1 && cell[1] != '.')) return false;
  if constexpr (std::is_integral_v<Number>) {
    std::uint64_t value = 0;
    bool all_digits = cell.size() <= std::numeric_limits<Number>::digits10;
    for (const char letter : cell) {
      all_digits &= is_digit(letter);
      value = 10 * value + (letter - '0');
    }
    number = static_cast<Number>(value);
    return all_digits;
  } else {
    // Arrow's parser is faster than from_chars, but it takes a number that is too small for 0.
    return is_digit(cell[0]) && arrow::internal::StringToFloat(cell.data(), cell.size(), '.', &number) &&
           number > 0 && number < largest_exact_double && !has_short_exponent(cell);
  }
}

/// Numbers as programs write them.
template <class Builder, Typing How>
Column plain_number_cells(Cells cells) {
  using Number = typename Builder::value_type;
  const std::shared_ptr<arrow::Buffer> values =
      must(arrow::AllocateBuffer(std::ssize(cells) * std::int64_t{sizeof(Number)}));
  auto* numbers = values->mutable_data_as<Number>();
  std::shared_ptr<arrow::Buffer> validity;
  for (std::int64_t row = 0; row < std::ssize(cells); ++row) {
    if (read_simple_number(cells[row], numbers[row])) continue;
    const std::string_view cell = trimmed(cells[row]);
    const std::optional<Number> number = cell.empty() ? Number{} : plain_number<Number, How>(cell);
    if (!number) return nullptr;
    numbers[row] = *number;
    if (!cell.empty()) continue;
    if (!validity) {
      validity = must(arrow::AllocateEmptyBitmap(std::ssize(cells)));
      arrow::bit_util::SetBitsTo(validity->mutable_data(), 0, std::ssize(cells), true);
    }
    arrow::bit_util::ClearBit(validity->mutable_data(), row);
  }
  return std::make_shared<arrow::NumericArray<typename Builder::TypeClass>>(std::ssize(cells), values,
                                                                            validity);
}

template <class Builder, Typing How = Typing::Inferred>
Column number_cells(Cells cells, std::optional<char> decimal) {
  using Number = typename Builder::value_type;
  if (decimal != ',' || std::is_integral_v<Number>) {
    if (Column plain = plain_number_cells<Builder, How>(cells)) return plain;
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

/// In `type` if they fit it, and otherwise in the widest decimal that has room for their fractions.
Column decimal_cells(Cells cells, const Type& type, std::optional<char> decimal) {
  const Column digits =
      number_cells<arrow::DoubleBuilder>(cells, decimal) || convert_cells(cells, arrow::int64(), {})
          ? respelled_cells(cells, decimal)
          : nullptr;
  if (!digits) return nullptr;
  if (Column same = cast_or_null(digits, type)) return same;
  std::size_t scale = static_cast<const arrow::DecimalType&>(*type).scale();
  for (const auto number : static_cast<const arrow::StringArray&>(*digits)) {
    if (number && number->find('.') != std::string_view::npos)
      scale = std::max(scale, number->size() - number->find('.') - 1);
  }
  constexpr int most = arrow::Decimal128Type::kMaxPrecision;
  return scale > most ? nullptr : cast_or_null(digits, arrow::decimal128(most, static_cast<int>(scale)));
}

/// Without the sign, the exponent, and the zeros at either end.
std::string significant_digits(std::string_view number) {
  std::string digits;
  std::ranges::copy_if(number.substr(0, number.find_first_of("eE")), std::back_inserter(digits), is_digit);
  digits.erase(digits.find_last_not_of('0') + 1);
  return digits.erase(0, digits.find_first_not_of('0'));
}

/// Programs write a double with the fewest digits that tell it from the next, or with 17, or with more
/// that are still its own.
bool keeps_digits(double value, std::string_view cell, std::size_t most_digits) {
  const std::string digits = significant_digits(cell);
  if (digits.size() <= std::numeric_limits<double>::digits10) return true;
  std::array<char, 96> room{};
  const auto is_spelled = [&](auto... precision) {
    const auto spelled =
        std::to_chars(room.begin(), room.end(), value, std::chars_format::scientific, precision...);
    return significant_digits({room.data(), spelled.ptr}) == digits;
  };
  return is_spelled() || (digits.size() <= most_digits && is_spelled(static_cast<int>(digits.size()) - 1));
}

template <Typing How>
Column number_cells_of_type(Cells cells, const Type& type, std::optional<char> decimal) {
  const arrow::Type::type id = type->id();
  if (id == arrow::Type::UINT64) return number_cells<arrow::UInt64Builder, How>(cells, decimal);
  if (arrow::is_integer(id))
    return cast_or_null(number_cells<arrow::Int64Builder, How>(cells, decimal), type);
  if (id == arrow::Type::FLOAT) return number_cells<arrow::FloatBuilder, How>(cells, decimal);
  return cast_or_null(number_cells<arrow::DoubleBuilder, How>(cells, decimal), type);
}

}  // namespace

Column numbers_in_cells(Cells cells, const Type& type, std::optional<char> decimal, Typing typing) {
  const bool is_given = typing == Typing::Given;
  if (arrow::is_decimal(type->id()))
    return is_given ? cast_or_null(respelled_cells(cells, decimal), type)
                    : decimal_cells(cells, type, decimal);
  return is_given ? number_cells_of_type<Typing::Given>(cells, type, decimal)
                  : number_cells_of_type<Typing::Inferred>(cells, type, decimal);
}

bool are_all_addresses(Cells cells) {
  return std::ranges::all_of(cells, [](auto cell) { return cell.empty() || is_address(trimmed(cell)); });
}

bool reads_as_number(std::string_view cell) {
  return std::ranges::any_of(std::array{'.', ','}, [&](char decimal) {
    return plain_number<double, Typing::Given>(respell_number(cell, decimal).value_or("")).has_value();
  });
}

bool fits_a_double(std::string_view cell) {
  return std::ranges::any_of(
             std::array{'.', ','},
             [&](char decimal) {
               return plain_number<double, Typing::Inferred>(respell_number(cell, decimal).value_or(""))
                   .has_value();
             }) &&
         !is_address(cell);
}

Column exact_doubles(Cells cells) {
  return parse_cells<arrow::DoubleBuilder>(cells, [](std::string_view cell) -> std::optional<double> {
    const std::optional<double> value = plain_number<double, Typing::Given>(cell);
    if (!value || cell.size() <= std::numeric_limits<double>::digits10) return value;
    if (std::abs(*value) >= largest_exact_double && is_whole(cell.substr(1))) return std::nullopt;
    return keeps_digits(*value, cell, std::numeric_limits<double>::max_digits10) ? value : std::nullopt;
  });
}

std::optional<std::string_view> first_rounded(Cells cells, const Column& doubles) {
  constexpr std::size_t most_digits = 64;
  constexpr std::size_t longest_plain = std::numeric_limits<double>::max_digits10 + 1;
  const auto* values = doubles->data()->GetValues<double>(1);
  // Most cells of 16 or 17 digits were doubles to begin with, and checking all would take as long as reading
  // them.
  constexpr std::size_t sample_size = 64;
  for (std::size_t row = 0; row < cells.size(); row += cells.size() / sample_size + 1) {
    if (!keeps_digits(values[row], cells[row], most_digits)) return cells[row];
  }
  for (std::size_t row = 0; row < cells.size(); ++row) {
    const std::string_view cell = cells[row];
    if (cell.empty() || cell.size() - static_cast<std::size_t>(cell[0] == '0') <= longest_plain) continue;
    const std::size_t first_digit =
        std::ranges::find_if(cell, [](char letter) { return letter > '0'; }) - cell.begin();
    const bool has_point_after = first_digit < 3 && cell.find('.', first_digit) != std::string_view::npos;
    if (cell.size() - first_digit < longest_plain + (has_point_after ? 1 : 0)) continue;
    if (significant_digits(cell).size() >= longest_plain && !keeps_digits(values[row], cell, most_digits))
      return cell;
  }
  return std::nullopt;
}

}  // namespace troupe::datasets
