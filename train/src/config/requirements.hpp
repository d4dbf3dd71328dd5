#pragma once

// Each throws InvalidArgument, with the key, its value and what it must be.

#include <troupe/runtime/error.hpp>

#include <fmt/core.h>

#include <cmath>
#include <cstdint>
#include <string_view>

namespace troupe::train {

inline void require_within(std::string_view key, std::uint64_t value, std::uint64_t low, std::uint64_t high) {
  if (value < low || value > high) {
    throw InvalidArgument{fmt::format("{} is {}; it must be from {} to {}", key, value, low, high)};
  }
}

inline void require_that(bool holds, std::string_view key, double value, std::string_view rule) {
  if (!holds) throw InvalidArgument{fmt::format("{} is {}; it must be {}", key, value, rule)};
}

inline void require_not_negative(std::string_view key, double value) {
  require_that(std::isfinite(value) && value >= 0, key, value, "finite, and at least 0");
}

}  // namespace troupe::train
