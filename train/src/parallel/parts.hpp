#pragma once

// Between whole parameters, as files have them, and the parts that a rank holds.

#include <troupe/train/nn/model.hpp>

#include <span>

namespace troupe::train {

/// The source of `model.layout()`, given that of `model.whole_layout()`. Valid while `model` lives.
[[nodiscard]] ParameterSource source_of_parts(const nn::Model& model, ParameterSource whole);

/// Puts a rank's part of a parameter in its places.
void put_part(const Parameter& parameter, const nn::Slices& slices, std::span<const float> part,
              std::span<float> whole);

}  // namespace troupe::train
