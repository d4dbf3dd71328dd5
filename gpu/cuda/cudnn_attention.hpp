#pragma once

#include <string_view>

#include "fused_attention.hpp"

namespace troupe::gpu {

/// Has cuDNN choose an engine for a shape, on a GPU that need not be present. `properties` describes the
/// GPU in cuDNN's JSON. Throws as `FusedAttention::plan` does.
void rehearse_fused_attention(const FusedShape& shape, Version compute_capability,
                              std::string_view properties);

}  // namespace troupe::gpu
