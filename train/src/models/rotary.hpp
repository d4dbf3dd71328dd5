#pragma once

#include <troupe/train/config.hpp>

#include <vector>

namespace troupe::train {

/// For each pair of a head's elements, the angle in radians by which one position turns it.
[[nodiscard]] std::vector<float> rotary_frequencies(const RotaryShape& rotary, std::size_t head_width);

}  // namespace troupe::train
