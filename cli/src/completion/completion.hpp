#pragma once

#include "command.hpp"

namespace troupe::cli {

/// `troupe completion`: prints a shell's script, or answers that script.
int completion(Arguments arguments);

}  // namespace troupe::cli
