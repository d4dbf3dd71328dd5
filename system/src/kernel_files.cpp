#include "system/kernel_files.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "system/posix.hpp"

namespace troupe::detail {

std::string read_kernel_file(const std::string& path) {
  const Fd file{open(path.c_str(), O_RDONLY | O_CLOEXEC)};
  std::string text;
  std::array<char, 4096> chunk;  // NOLINT(*-member-init): read fills it.
  while (file) {
    const ssize_t count = ::read(file.get(), chunk.data(), chunk.size());
    if (count < 0) return {};
    if (count == 0) break;
    text.append(chunk.data(), static_cast<std::size_t>(count));
  }
  return text;
}

std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view taken = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(taken.size() + 1, text.size()));
  return taken;
}

std::string_view nth_word(std::string_view line, int index) {
  for (; index > 0; --index) take_until(line, ' ');
  return take_until(line, ' ');
}

std::optional<std::uint64_t> leading_number(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  std::uint64_t number = 0;
  if (std::from_chars(text.begin(), text.end(), number).ec != std::errc{}) return std::nullopt;
  return number;
}

std::optional<std::uint64_t> number_after(std::string_view text, std::string_view key) {
  for (std::size_t at = text.find(key); at != std::string_view::npos; at = text.find(key, at + 1)) {
    std::string_view rest = text.substr(at + key.size());
    const bool starts_line = at == 0 || text[at - 1] == '\n';
    if (!starts_line || !(rest.starts_with(' ') || rest.starts_with('\t'))) continue;
    const std::string_view value = take_until(rest, '\n');
    const std::optional<std::uint64_t> number = leading_number(value);
    return number && value.ends_with(" kB") ? *number * 1024 : number;
  }
  return std::nullopt;
}

}  // namespace troupe::detail
