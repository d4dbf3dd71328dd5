#pragma once

#include <troupe/train/grpo.hpp>

namespace troupe::train::grpo {

/// Throws InvalidArgument, naming the key of `[grpo]` and what would work.
void check_settings(const Config& config);

}  // namespace troupe::train::grpo
