#pragma once

// Operations on UTF-8 text that tokenizers and chat formats share.

#include <cstddef>
#include <string>
#include <string_view>

namespace troupe::train {

/// The offset of the first byte that belongs to no UTF-8 character, or npos.
[[nodiscard]] std::size_t find_invalid_utf8(std::string_view bytes);

/// With U+FFFD for each character that is cut short, and for each other byte that is not UTF-8.
[[nodiscard]] std::string to_valid_utf8(std::string_view bytes);

/// Unicode's Normalization Form C. `text` must be valid UTF-8.
[[nodiscard]] std::string to_nfc(std::string_view text);

/// How many bytes of Unicode white space the text begins with, and ends with.
[[nodiscard]] std::size_t leading_space_bytes(std::string_view text);
[[nodiscard]] std::size_t trailing_space_bytes(std::string_view text);

/// As Python's `str.strip` and Jinja's `trim`.
[[nodiscard]] std::string_view python_strip(std::string_view text);

/// With `to` in place of each `from`, which must not be empty.
[[nodiscard]] std::string with_replaced(std::string_view text, std::string_view from, std::string_view to);

}  // namespace troupe::train
