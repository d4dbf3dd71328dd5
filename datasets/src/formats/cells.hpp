#pragma once

// Turns the text of cells into typed columns, and never damages a value in doing so.

#include <troupe/datasets/options.hpp>

#include "columns.hpp"

#include <span>
#include <string_view>

namespace troupe::datasets {

using Cells = std::span<const std::string_view>;

/// The largest size at which a double holds every whole number.
inline constexpr std::int64_t largest_exact_double = std::int64_t{1} << 53U;

[[nodiscard]] constexpr bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

/// Whether it has only digits, points, commas and dashes.
[[nodiscard]] inline bool looks_like_number(std::string_view cell) {
  return !cell.empty() && cell.find_first_not_of("0123456789.,-") == std::string_view::npos;
}

enum class CellKind : std::uint8_t { Text, Number, Date, Truth };
/// What a trimmed cell looks like on its own.
[[nodiscard]] CellKind kind_of_cell(std::string_view cell);

/// The cells as a `type`, or null if one does not fit or would be damaged. Empty cells are nulls.
[[nodiscard]] Column convert_cells(Cells cells, const Type& type, const Dialect& dialect);
/// The same for a type that the user has given, for which 007 is a number, and 1 or yes is true. As text,
/// only a cell without any `data()` is null.
[[nodiscard]] Column coerce_cells(Cells cells, const Type& type, const Dialect& dialect);
/// Coerces to the type called `name`, or throws InvalidData with `subject` and a cell that does not fit.
[[nodiscard]] Column typed_cells(Cells cells, const std::string& name, const Dialect& dialect,
                                 std::string_view subject);
/// The cells in the narrowest type, no narrower than `min_schema`, that holds them all.
[[nodiscard]] Column infer_cells(Cells cells, const Type& min_schema, const Dialect& dialect);
/// The cells as they are. Empty ones are nulls unless `keep_empty`.
[[nodiscard]] Column text_cells(Cells cells, bool keep_empty);

enum class Typing : bool { Inferred, Given };
/// The cells as numbers of a type, or null. An inferred decimal may come out with more digits.
[[nodiscard]] Column numbers_in_cells(Cells cells, const Type& type, std::optional<char> decimal,
                                      Typing typing);
/// With either decimal mark.
[[nodiscard]] bool reads_as_number(std::string_view cell);
/// False for a code such as 007, and for a whole number that a double would round.
[[nodiscard]] bool fits_a_double(std::string_view cell);
/// Of IPv4, which would also read as numbers with their thousands grouped.
[[nodiscard]] bool are_all_addresses(Cells cells);
/// Numbers as programs write them, or null if a double would not keep all the digits of one.
[[nodiscard]] Column exact_doubles(Cells cells);
/// The first cell with more digits than its double in `doubles` has kept.
[[nodiscard]] std::optional<std::string_view> first_rounded(Cells cells, const Column& doubles);

[[nodiscard]] bool looks_like_date(std::string_view cell);
/// The cells as dates or timestamps, or null if one is none or might be either of two.
[[nodiscard]] Column date_cells(Cells cells, const Type& type, std::optional<DateOrder> order);

}  // namespace troupe::datasets
