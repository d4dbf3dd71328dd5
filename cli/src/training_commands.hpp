#pragma once

#include "command.hpp"

namespace troupe {
class Registry;
}

namespace troupe::cli {

/// What this program's workers can run.
const Registry& training_code();

int run_train(Arguments arguments);
int run_generate(Arguments arguments);
int run_checkpoint(Arguments arguments);

}  // namespace troupe::cli
