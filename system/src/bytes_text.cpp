#include "system/bytes_text.hpp"

#include <fmt/core.h>

#include <array>
#include <bit>
#include <cmath>

namespace troupe::detail {

std::string bytes_text(std::uint64_t bytes) {
  constexpr std::array units{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  const int unit = static_cast<int>(std::bit_width(bytes | 1U) - 1) / 10;
  const double amount = std::ldexp(static_cast<double>(bytes), -10 * unit);
  return fmt::format("{:g} {}", std::round(amount * 10) / 10, units.at(unit));
}

}  // namespace troupe::detail
