#pragma once

#include <troupe/datasets/block.hpp>
#include <troupe/datasets/sequences.hpp>
#include <troupe/datasets/tokens.hpp>
#include <troupe/runtime/registry.hpp>

namespace troupe::datasets {

/// Registers the tasks that datasets run. Call it before `serve_if_worker`.
void add_to(Registry& code);

}  // namespace troupe::datasets
