#include <troupe/train/parameters.hpp>

#include <algorithm>
#include <cmath>
#include <numbers>

namespace troupe::train {
namespace {

/// SplitMix64's output at a position, which needs none of the earlier ones.
std::uint64_t random_bits(std::uint64_t seed, std::uint64_t position) {
  std::uint64_t bits = seed + (position + 1) * 0x9E37'79B9'7F4A'7C15;
  bits = (bits ^ bits >> 30U) * 0xBF58'476D'1CE4'E5B9;
  bits = (bits ^ bits >> 27U) * 0x94D0'49BB'1331'11EB;
  return bits ^ bits >> 31U;
}

/// The Box-Muller transform of the two halves of `bits`.
float standard_normal(std::uint64_t bits) {
  constexpr float unit = 0x1p-24F;
  const float radius = std::sqrt(-2 * std::log(static_cast<float>((bits >> 40U) + 1) * unit));
  return radius * std::cos(2 * std::numbers::pi_v<float> * static_cast<float>(bits & 0xFF'FFFFU) * unit);
}

}  // namespace

std::size_t count_parameters(const Layout& layout) {
  std::size_t count = 0;
  for (const Layer& layer : layout) {
    for (const Parameter& parameter : layer) count += parameter.size();
  }
  return count;
}

Layout trained_part(Layout layout) {
  for (Layer& layer : layout)
    std::erase_if(layer, [](const Parameter& parameter) { return parameter.frozen; });
  return layout;
}

ParameterSource initial_weights(std::uint64_t seed) {
  return [seed](const Parameter& parameter, std::size_t first, std::span<float> values) {
    std::ranges::fill(values, parameter.initial_mean);
    if (parameter.initial_deviation == 0) return;
    std::uint64_t stream = random_bits(seed, 0);
    for (const char letter : parameter.name) stream = random_bits(stream, static_cast<unsigned char>(letter));
    for (std::size_t i = 0; i < values.size(); ++i) {
      values[i] += parameter.initial_deviation * standard_normal(random_bits(stream, first + i));
    }
  };
}

}  // namespace troupe::train
