#pragma once

#include <troupe/train/nn/sharding.hpp>

#include "parallel/model_split.hpp"

#include <memory>

namespace troupe::train {

/// How one rank holds a model that a tensor split spreads over devices. It has no backward pass. The
/// arguments must outlive the result.
[[nodiscard]] std::shared_ptr<const nn::Sharding> sharding_for(const ModelSplit& split,
                                                               compute::Collective& collective);

}  // namespace troupe::train
