#pragma once

#include "execution/plan.hpp"

namespace troupe::datasets::detail {

/// The plan, with each read told what the steps fused with it need: which columns, and which rows. Files in
/// partitions that a filter rules out are dropped. The rows, their order and their types stay the same.
[[nodiscard]] Plan pushed_down(Plan plan);

}  // namespace troupe::datasets::detail
