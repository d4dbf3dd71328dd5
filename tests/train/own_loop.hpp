#pragma once

#include <troupe/runtime/registry.hpp>

namespace troupe::testing {

/// Registers the gang functions of own_loop_test.cpp.
void add_own_loop(Registry& code);

}  // namespace troupe::testing
