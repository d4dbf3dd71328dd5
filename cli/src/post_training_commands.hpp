#pragma once

#include "command.hpp"

namespace troupe {
class Registry;
}

namespace troupe::cli {

/// What this program's workers can run.
const Registry& rlhf_code();

int run_rlhf(Arguments arguments);
int run_dpo(Arguments arguments);
int run_grpo(Arguments arguments);

}  // namespace troupe::cli
