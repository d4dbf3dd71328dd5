#pragma once

#include "command.hpp"

namespace troupe {
class Registry;
}

namespace troupe::cli {

/// What this program's workers can run.
const Registry& data_code();

int run_data(Arguments arguments);

}  // namespace troupe::cli
