#pragma once

#include "command.hpp"

namespace troupe::cli {

/// `troupe doctor [--json]`. Fails only if the machine has a GPU that Troupe cannot use, or cannot run
/// a cluster at all.
int doctor(Arguments arguments);

}  // namespace troupe::cli
