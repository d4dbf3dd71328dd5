// The program behind `troupe train`, `eval`, `generate`, `chat`, `merge` and `checkpoint`. Its workers are
// this program again.

#include <troupe/actors/runtime.hpp>

#include "training_commands.hpp"

#include <array>

int main(int argc, char** argv) {
  using namespace troupe::cli;
  troupe::serve_if_worker(training_code(), argc, argv);
  // `troupe` has the summaries, and prints the help.
  constexpr auto commands = std::to_array<Command>({{"train", "", run_train},
                                                    {"eval", "", run_eval},
                                                    {"generate", "", run_generate},
                                                    {"chat", "", run_chat},
                                                    {"merge", "", run_merge},
                                                    {"checkpoint", "", run_checkpoint}});
  return dispatch(commands, {argv, static_cast<std::size_t>(argc)});
}
