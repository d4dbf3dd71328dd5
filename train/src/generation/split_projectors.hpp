#pragma once

#include "generation/model_split.hpp"
#include "model/projector.hpp"

#include <memory>

namespace troupe::train {

/// One rank's Projector in a split model. The arguments must outlive it.
[[nodiscard]] std::shared_ptr<Projector> projector_for(const ModelSplit& split, compute::Device& device,
                                                       compute::Collective& collective);

}  // namespace troupe::train
