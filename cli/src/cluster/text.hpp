#pragma once

#include "system/bytes_text.hpp"

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace troupe::cli {

/// An environment variable that is set and not empty.
[[nodiscard]] std::optional<std::string> variable(const char* name);

/// The parts between separators, without the empty ones.
[[nodiscard]] std::vector<std::string_view> split(std::string_view text, char separator);

/// A command line that a shell turns back into exactly these words.
[[nodiscard]] std::string shell_words(std::span<const std::string> words);

using detail::bytes_text;

/// Each throws InvalidArgument, naming the option. A size is bytes, or has K, M, G or T after it.
[[nodiscard]] std::uint64_t parse_size(std::string_view option, std::string_view text);
[[nodiscard]] int parse_port(std::string_view option, std::string_view text);
[[nodiscard]] double parse_amount(std::string_view option, std::string_view text);
[[nodiscard]] std::pair<std::string, std::string> parse_assignment(std::string_view option,
                                                                   std::string_view text);

/// Takes `bytes` up to a last character that is not complete yet, with U+FFFD for whatever is not UTF-8.
[[nodiscard]] std::string take_utf8(std::string& bytes);

/// With a space for each control character, so that it cannot steer a terminal or break a line.
[[nodiscard]] std::string printable(std::string text);

/// Aligned columns. The first row is the heading.
[[nodiscard]] std::string table_text(const std::vector<std::vector<std::string>>& rows);

}  // namespace troupe::cli
