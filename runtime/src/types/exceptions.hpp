#pragma once

// Registered exceptions as failures. Both functions run the program's own code, so they are called without
// the lock.

#include <string_view>

#include "hosting/code_table.hpp"

namespace troupe::detail {

/// The exception being handled, as the failure of `name`. It carries the exception if that is registered.
Failure current_failure(std::string_view name, const CodeTable& code);

/// Throws the exception that a failure carries, if this build has registered it alike, and otherwise an
/// Error.
[[noreturn]] void throw_as_registered(const Failure& failure, const CodeTable& code);

}  // namespace troupe::detail
