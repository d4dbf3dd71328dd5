#pragma once

#include "command.hpp"

namespace troupe {
class Registry;
}

namespace troupe::cli {

/// The actors that the head starts.
[[nodiscard]] const Registry& cluster_code();

int run_start(Arguments arguments);
int run_stop(Arguments arguments);
int run_status(Arguments arguments);
int run_top(Arguments arguments);
int run_list(Arguments arguments);
int run_drain(Arguments arguments);
int run_actor(Arguments arguments);
int run_state(Arguments arguments);
int run_job(Arguments arguments);
int run_slurm(Arguments arguments);
/// What `run_slurm` has srun start on each further node.
int run_slurm_node(Arguments arguments);

}  // namespace troupe::cli
