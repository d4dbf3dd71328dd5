#pragma once

// Reading the small text files of /proc and /sys, cheaply enough to do it many times a second.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace troupe::detail {

/// Empty if it cannot be read, as when its process or group has gone.
std::string read_kernel_file(const std::string& path);

/// Removes the text up to and including the next `separator`, and returns what came before that.
std::string_view take_until(std::string_view& text, char separator);

/// The word at `index`, counting from 0, in a line whose words are separated by single spaces.
std::string_view nth_word(std::string_view line, int index);

/// The number that `text` starts with, after blanks. Nothing for "max" and -1.
std::optional<std::uint64_t> leading_number(std::string_view text);

/// The number on the line that starts with `key` and a blank. It is in bytes where the file says kB.
std::optional<std::uint64_t> number_after(std::string_view text, std::string_view key);

}  // namespace troupe::detail
