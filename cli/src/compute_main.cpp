// The program that `troupe` hands data and training commands to. Its workers are this program again.

#include <troupe/actors/runtime.hpp>

#include "data_command.hpp"
#include "training_commands.hpp"

#include <array>

int main(int argc, char** argv) {
  using namespace troupe::cli;
  troupe::serve_if_worker(training_code(), argc, argv);
  // `troupe` has the summaries, and prints the help.
  constexpr auto commands = std::to_array<Command>({{"train", "", run_train},
                                                    {"rlhf", "", run_rlhf},
                                                    {"generate", "", run_generate},
                                                    {"checkpoint", "", run_checkpoint},
                                                    {"data", "", run_data}});
  return dispatch(commands, {argv, static_cast<std::size_t>(argc)});
}
