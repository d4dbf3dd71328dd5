#include <fmt/core.h>

#include <exception>
#include <functional>
#include <map>
#include <string_view>

#include "workloads.hpp"

int main(int argc, char** argv) {
  namespace bench = troupe::bench;
  troupe::Registry code;
  code.add<bench::increment>("increment")
      .add<bench::first_byte>("first_byte")
      .add<bench::take_time>("take_time")
      .add<bench::compute>("compute")
      .add<bench::wait_for_cancel>("wait_for_cancel");
  code.add_actor<bench::Counter>("Counter").add<&bench::Counter::add>("add");
  troupe::serve_if_worker(code, argc, argv);

  const std::string_view suite = argc == 2 ? argv[1] : "";
  const std::map<std::string_view, std::function<bench::Figures()>> suites{
      {"core", [&] { return bench::measure_core(code); }},
      {"scale", [&] { return bench::measure_scale(code); }},
      {"placement", &bench::measure_placement}};
  if (!suites.contains(suite)) {
    const bool asked = suite == "--help" || suite == "-h";
    fmt::print(asked ? stdout : stderr,
               "Usage: troupe-bench SUITE\n\n"
               "Prints one JSON object of figures. A suite takes up to 90 s, and wants a quiet machine.\n\n"
               "  core       calls, actors and objects, on one node and between two\n"
               "  scale      balance, idle cost, a million queued tasks, 100,000 actors, memory growth\n"
               "  placement  leases from the placement actor, with 1,000 simulated nodes\n");
    return asked ? 0 : 2;
  }
  try {
    fmt::print("{}\n", suites.at(suite)().json());
  } catch (const std::exception& error) {
    fmt::print(stderr, "troupe-bench: {}\n", error.what());
    return 1;
  }
}
