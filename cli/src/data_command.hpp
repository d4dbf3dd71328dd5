#pragma once

#include "command.hpp"

namespace troupe::cli {

int run_data(Arguments arguments);

}  // namespace troupe::cli
