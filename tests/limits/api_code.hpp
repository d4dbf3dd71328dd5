#pragma once

#include <troupe/runtime/registry.hpp>

namespace troupe::testing {

/// Each adds the tasks and actors of one test file.
void add_runtime_limits_code(Registry& code);
void add_trainer_limits_code(Registry& code);

}  // namespace troupe::testing
