#include "models/rotary.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace troupe::train {
namespace {

/// How much of the slowing a pair gets, from 0 to 1.
double slowed_share(const RotaryShape& rotary, double pair, double frequency, double head_width) {
  const double turns_per_frequency = static_cast<double>(rotary.original_context) / (2 * std::numbers::pi);
  switch (rotary.scaling) {
    case RotaryShape::Scaling::None:
      return 0;
    case RotaryShape::Scaling::Linear:
      return 1;
    case RotaryShape::Scaling::Llama3:  // Blends by the number of turns.
      return std::clamp(
          (rotary.many_turns - frequency * turns_per_frequency) / (rotary.many_turns - rotary.few_turns), 0.0,
          1.0);
    case RotaryShape::Scaling::Yarn:
      break;  // Blends by the pair's index, between whole indices.
  }
  const auto pair_with = [&](double turns) {
    return head_width / 2 * std::log(turns_per_frequency / turns) / std::log(rotary.base);
  };
  const double first = std::max(std::floor(pair_with(rotary.many_turns)), 0.0);
  const double last = std::min(std::ceil(pair_with(rotary.few_turns)), head_width - 1);
  return std::clamp((pair - first) / (last == first ? 1e-3 : last - first), 0.0, 1.0);
}

}  // namespace

std::vector<float> rotary_frequencies(const RotaryShape& rotary, std::size_t head_width) {
  std::vector<float> frequencies(head_width / 2);
  const auto width = static_cast<double>(head_width);
  for (std::size_t index = 0; index < frequencies.size(); ++index) {
    const auto pair = static_cast<double>(index);
    // Rounded where transformers rounds, since a late position multiplies any difference.
    const double plain = 1 / static_cast<float>(std::pow(rotary.base, static_cast<float>(2 * pair / width)));
    frequencies[index] =
        static_cast<float>(std::lerp(plain, plain / rotary.factor, slowed_share(rotary, pair, plain, width)));
  }
  return frequencies;
}

}  // namespace troupe::train
