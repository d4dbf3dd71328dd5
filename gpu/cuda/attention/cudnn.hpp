#pragma once

#include <cstddef>
#include <string_view>

#include "fused.hpp"

namespace troupe::gpu {

/// Has cuDNN choose an engine for a shape, on a GPU that need not be present. `properties` describes the
/// GPU in cuDNN's JSON. Throws as `FusedAttention::plan` does, and also if every engine needs more workspace.
void rehearse_fused_attention(const FusedShape& shape, Version compute_capability,
                              std::string_view properties, std::size_t most_workspace_bytes);
void rehearse_fused_attention(const PagedShape& shape, Version compute_capability,
                              std::string_view properties, std::size_t most_workspace_bytes);

}  // namespace troupe::gpu
