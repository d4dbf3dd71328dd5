#pragma once

#include "execution/execution.hpp"

namespace troupe::datasets::detail {

/// The plan must outlive the stage. A read notes in it how its columns have widened.
[[nodiscard]] std::unique_ptr<Stage> open_stage(Execution& execution, Plan& plan);

/// For the operators that need all of their input first, which this waits for.
[[nodiscard]] std::unique_ptr<Stage> open_exchange(Execution& execution, Plan& plan);

/// Waits for the right side, and for the left one too unless the right is small.
[[nodiscard]] std::unique_ptr<Stage> open_join(Execution& execution, Plan& plan);

}  // namespace troupe::datasets::detail
