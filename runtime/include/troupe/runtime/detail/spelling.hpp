#pragma once

// Names from the source code, which the compiler spells out in __PRETTY_FUNCTION__.

#include <cstddef>
#include <string_view>

namespace troupe::detail {

template <auto... Values>
constexpr const char* spelling_of_values() {
  return __PRETTY_FUNCTION__;
}

constexpr bool is_in_identifier(char letter) {
  return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') ||
         (letter >= '0' && letter <= '9') || letter == '_' || static_cast<unsigned char>(letter) >= 0x80;
}

constexpr std::string_view last_identifier(std::string_view text) {
  std::size_t end = text.size();
  while (end > 0 && !is_in_identifier(text[end - 1])) --end;
  std::size_t start = end;
  while (start > 0 && is_in_identifier(text[start - 1])) --start;
  return {text.data() + start, end - start};
}

/// The name of the member that `Pointer` points to.
template <auto Pointer>
inline constexpr std::string_view name_of = last_identifier(spelling_of_values<Pointer>());

}  // namespace troupe::detail
