// The program that `troupe` hands cluster and job commands to. Heads, nodes and jobs' supervisors run in it.

#include <troupe/actors/cluster.hpp>
#include <troupe/actors/detail/operations.hpp>

#include "commands.hpp"
#include "monitoring/stack_reader.hpp"
#include "service.hpp"
#include "shepherd.hpp"

#include <array>

int main(int argc, char** argv) {
  using namespace troupe::cli;
  troupe::detail::set_stack_reader(read_process_stacks);
  troupe::serve_if_head([&](const std::string& address) {
    troupe::serve_if_worker(cluster_code(), argc, argv);
    run_service(address);
  });
  troupe::serve_if_worker(cluster_code(), argc, argv);
  // `troupe` has the summaries, and prints the help.
  constexpr auto commands = std::to_array<Command>({{"start", "", run_start},
                                                    {"stop", "", run_stop},
                                                    {"status", "", run_status},
                                                    {"top", "", run_top},
                                                    {"list", "", run_list},
                                                    {"drain", "", run_drain},
                                                    {"actor", "", run_actor},
                                                    {"state", "", run_state},
                                                    {"job", "", run_job},
                                                    {"slurm", "", run_slurm},
                                                    {"slurm-node", "", run_slurm_node},
                                                    {"shepherd", "", run_shepherd},
                                                    {"unwind", "", run_unwind}});
  return dispatch(commands, {argv, static_cast<std::size_t>(argc)});
}
