#include "text.hpp"

#include <troupe/runtime/error.hpp>

#include "options.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstdlib>

namespace troupe::cli {
namespace {

/// The length of the character that `bytes` start, which may be more than there are, or 0 if they start none.
std::size_t character_length(std::string_view bytes) {
  const auto lead = static_cast<unsigned char>(bytes.front());
  if (lead < 0x80) return 1;
  if (lead < 0xC2 || lead > 0xF4) return 0;
  const auto length = static_cast<std::size_t>(std::countl_one(lead));
  // The second byte rules out overlong forms, surrogates and what lies past U+10FFFF.
  int lowest = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  int highest = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  for (const char next : bytes.substr(1, length - 1)) {
    const int byte = static_cast<unsigned char>(next);
    if (byte < std::exchange(lowest, 0x80) || byte > highest) return 0;
    highest = 0xBF;
  }
  return length;
}

std::size_t width_of(std::string_view text) {
  return std::ranges::count_if(text, [](unsigned char byte) { return (byte & 0xC0) != 0x80; });
}

}  // namespace

std::optional<std::string> variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (std::size_t start = 0; start < text.size();) {
    const std::size_t end = std::min(text.find(separator, start), text.size());
    if (end > start) parts.push_back(text.substr(start, end - start));
    start = end + 1;
  }
  return parts;
}

std::string shell_words(std::span<const std::string> words) {
  std::string line;
  for (const std::string& word : words) {
    const std::string_view harmless = line.empty() ? "_-./:,+@" : "_-./:,+@=";
    const bool plain = !word.empty() && std::ranges::all_of(word, [&](unsigned char letter) {
      return std::isalnum(letter) != 0 || harmless.find(letter) != std::string_view::npos;
    });
    if (!line.empty()) line += ' ';
    if (!plain) line += '\'';
    for (const char letter : word) line += letter == '\'' ? std::string{"'\\''"} : std::string{letter};
    if (!plain) line += '\'';
  }
  return line;
}

std::uint64_t parse_size(std::string_view option, std::string_view text) {
  double amount = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), amount);
  const std::string_view unit = text.substr(end - text.data());
  for (const std::string prefix : {"", "K", "M", "G", "T"}) {
    const bool named = unit == prefix || unit == prefix + (prefix.empty() ? "B" : "iB");
    if (error == std::errc{} && named && amount >= 0 && amount < 0x1p63) return std::llround(amount);
    amount *= 1024;
  }
  throw InvalidArgument{fmt::format("{} has \"{}\"; it must be a size, such as 512M or 4GiB", option, text)};
}

int parse_port(std::string_view option, std::string_view text) {
  const std::uint64_t port = parse_count(option, text);
  if (port > 65535) throw InvalidArgument{fmt::format("{} has {}; a port is at most 65535", option, port)};
  return static_cast<int>(port);
}

double parse_amount(std::string_view option, std::string_view text) {
  const double amount = parse_number(option, text);
  if (std::isfinite(amount) && amount >= 0) return amount;
  throw InvalidArgument{fmt::format("{} has \"{}\"; it must be 0 or more", option, text)};
}

std::pair<std::string, std::string> parse_assignment(std::string_view option, std::string_view text) {
  const std::size_t sign = text.find('=');
  if (sign == 0 || sign == std::string_view::npos) {
    throw InvalidArgument{fmt::format("{} has \"{}\"; it must be NAME=VALUE", option, text)};
  }
  return {std::string{text.substr(0, sign)}, std::string{text.substr(sign + 1)}};
}

std::string take_utf8(std::string& bytes) {
  std::string text;
  std::string_view rest = bytes;
  while (!rest.empty()) {
    const std::size_t length = character_length(rest);
    if (length > rest.size()) break;
    text += length == 0 ? std::string_view{"\uFFFD"} : rest.substr(0, length);
    rest.remove_prefix(std::max<std::size_t>(length, 1));
  }
  bytes.erase(0, bytes.size() - rest.size());
  return text;
}

std::string printable(std::string text) {
  std::ranges::replace_if(text, [](unsigned char letter) { return std::iscntrl(letter) != 0; }, ' ');
  return text;
}

std::string table_text(const std::vector<std::vector<std::string>>& rows) {
  std::vector<std::size_t> widths(rows.front().size());
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < widths.size(); ++i) widths[i] = std::max(widths[i], width_of(row.at(i)));
  }
  std::string text;
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < widths.size(); ++i) {
      text += printable(row[i]);
      text.append(widths[i] + 2 - width_of(row[i]), ' ');
    }
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

}  // namespace troupe::cli
