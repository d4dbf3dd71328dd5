#pragma once

// Arrow sorts by comparing. It is several times faster to give each value a code, an unsigned number in the
// same order, and to sort the codes by their bits.

#include "columns.hpp"

#include <algorithm>
#include <cstring>
#include <optional>
#include <span>

namespace troupe::datasets::detail {

using Codes = std::vector<std::uint64_t>;

/// Nothing for a type other than the common numbers and times. The codes of nulls mean nothing.
[[nodiscard]] std::optional<Codes> codes_of(const Column& column, bool descending);

/// How many bytes of a text one code holds. Its last byte tells how many were left, or that there are more.
inline constexpr std::size_t text_bytes_in_code = 7;

[[nodiscard]] inline std::uint64_t code_of_text(std::string_view text) {
  std::uint64_t word = 0;
  if (text.size() >= sizeof word) {
    std::memcpy(&word, text.data(), sizeof word);
  } else {
    std::ranges::copy(text, reinterpret_cast<char*>(&word));
  }
  return (__builtin_bswap64(word) & ~std::uint64_t{0xFF}) | std::min(text.size(), sizeof word);
}

[[nodiscard]] inline bool text_goes_on(std::uint64_t code) { return (code & 0xFFU) > text_bytes_in_code; }

struct CodedRow {
  std::uint64_t code;
  std::int64_t row;
};

/// A stable radix sort from the highest bits in which the codes differ. `spare` is as long as `rows`.
void sort_by_code(std::span<CodedRow> rows, std::span<CodedRow> spare);

}  // namespace troupe::datasets::detail
