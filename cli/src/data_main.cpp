// The program behind `troupe data`. Its workers are this program again.

#include <troupe/actors/runtime.hpp>
#include <troupe/datasets/datasets.hpp>

#include "data_command.hpp"

#include <array>

const troupe::Registry& troupe::cli::data_code() {
  static const Registry code = [] {
    Registry registry;
    datasets::add_to(registry);
    return registry;
  }();
  return code;
}

int main(int argc, char** argv) {
  using namespace troupe::cli;
  troupe::serve_if_worker(data_code(), argc, argv);
  constexpr auto commands = std::to_array<Command>({{"data", "", run_data}});
  return dispatch(commands, {argv, static_cast<std::size_t>(argc)});
}
