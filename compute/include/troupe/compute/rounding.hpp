#pragma once

#include <troupe/compute/tensor.hpp>

#include <bit>
#include <cstdint>

/// Stochastic rounding: a number goes up or down to bf16 with the probabilities that keep its mean. So many
/// small changes add up, where rounding to nearest would lose each of them.
namespace troupe::compute {

/// The final mix of MurmurHash3, in which each bit of the input affects each of the output.
[[nodiscard]] constexpr std::uint32_t mix_bits(std::uint32_t bits) {
  bits = (bits ^ bits >> 16U) * 0x85EB'CA6BU;
  bits = (bits ^ bits >> 13U) * 0xC2B2'AE35U;
  return bits ^ bits >> 16U;
}

/// The random bits for a tensor's elements. Element i's depend on `seed` and `first + i` alone, so a tensor
/// is rounded alike however it is cut into pieces.
struct RoundingNoise {
  std::uint32_t seed = 0;
  std::uint32_t first = 0;

  /// Unrelated noise for each `number`, such as a step or a tensor.
  [[nodiscard]] constexpr RoundingNoise for_number(std::uint64_t number) const {
    return {mix_bits(mix_bits(seed + 0x9E37'79B9U) ^ static_cast<std::uint32_t>(number)), first};
  }
  /// The same noise, for the elements from `offset` on.
  [[nodiscard]] constexpr RoundingNoise from(std::uint64_t offset) const {
    return {seed, first + static_cast<std::uint32_t>(offset)};
  }

  /// Infinities and NaNs stay what they are, and so does a number that bf16 can hold.
  [[nodiscard]] constexpr BFloat16 round(float value, std::uint64_t element) const {
    const auto bits = std::bit_cast<std::uint32_t>(value);
    if ((bits & 0x7FFF'FFFFU) >= 0x7F80'0000U) return BFloat16::from(value);
    const std::uint32_t noise = mix_bits(seed + from(element).first) >> 16U;
    return {static_cast<std::uint16_t>((bits + noise) >> 16U)};
  }
};

}  // namespace troupe::compute
