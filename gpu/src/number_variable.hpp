#pragma once

#include <troupe/runtime/error.hpp>

#include <fmt/core.h>

#include <charconv>
#include <cstdlib>
#include <optional>
#include <string_view>

namespace troupe::gpu {

/// Nothing if the environment variable is unset or empty. Throws InvalidArgument unless it is from 1 to
/// `most`.
inline std::optional<unsigned> read_number_variable(const char* name, unsigned most) {
  const char* value = std::getenv(name);
  const std::string_view text = value ? value : "";
  if (text.empty()) return std::nullopt;
  unsigned number = 0;
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc{} || stop != text.data() + text.size() || number == 0 || number > most) {
    throw InvalidArgument{
        fmt::format("{} is '{}'; it must be a whole number from 1 to {}", name, text, most)};
  }
  return number;
}

}  // namespace troupe::gpu
