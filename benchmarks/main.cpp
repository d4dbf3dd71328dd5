#include <fmt/core.h>
#include <unistd.h>

#include <cstdio>
#include <exception>
#include <filesystem>
#include <functional>
#include <map>
#include <string_view>

#include "workloads.hpp"

int main(int argc, char** argv) {
  namespace bench = troupe::bench;
  if (argc > 1 && std::string_view{argv[1]}.starts_with("data")) {  // These suites load Arrow.
    const auto program =
        std::filesystem::read_symlink("/proc/self/exe").parent_path() / "../libexec/troupe-bench-data";
    execv(program.c_str(), argv);
    std::perror(program.c_str());
    return 1;
  }
  troupe::Registry code;
  code.add<bench::increment>("increment")
      .add<bench::first_byte>("first_byte")
      .add<bench::take_time>("take_time")
      .add<bench::wait_in_loop>("wait_in_loop")
      .add<bench::recurse>("recurse")
      .add<bench::compute>("compute")
      .add<bench::wait_for_cancel>("wait_for_cancel");
  code.add_actor<bench::Counter>("Counter").keep<&bench::Counter::total>().add<&bench::Counter::add>("add");
  code.add_actor<bench::KeyedCounts>("KeyedCounts")
      .keep<&bench::KeyedCounts::counts>()
      .add<&bench::KeyedCounts::fill>("fill")
      .add<&bench::KeyedCounts::add>("add");
  troupe::serve_if_worker(code, argc, argv);

  const std::string_view suite = argc == 2 ? argv[1] : "";
  const std::map<std::string_view, std::function<bench::Figures()>> suites{
      {"core", [&] { return bench::measure_core(code); }},
      {"scale", [&] { return bench::measure_scale(code); }},
      {"services", [&] { return bench::measure_services(code); }},
      {"restart", [&] { return bench::measure_restart(code); }},
      {"monitoring", [&] { return bench::measure_monitoring(code); }},
      {"placement", &bench::measure_placement}};
  if (!suites.contains(suite)) {
    const bool asked = suite == "--help" || suite == "-h";
    fmt::print(asked ? stdout : stderr,
               "Usage: troupe-bench SUITE\n\n"
               "Prints one JSON object of figures. A suite takes up to 3 min, and wants a quiet machine.\n\n"
               "  core       calls, actors and objects, on one node and between two, with and without TLS\n"
               "  scale      balance, idle cost, a million queued tasks, 100,000 actors, memory growth\n"
               "  services   durable calls, a topic and groups; it writes in the working folder\n"
               "  restart    how soon a killed head serves again, with 60 nodes and 2,000 actors\n"
               "  monitoring calls with and without their record, and an idle standalone cluster\n"
               "  placement  leases from the placement actor, with 1,000 simulated nodes\n"
               "  data DIR   ingest, shuffle, sort, group and join, of files that it makes in DIR if they "
               "are missing\n"
               "  data-join DIR [kill]  two tables of 2 GiB from compare_join.py, within a 256 MiB budget\n"
               "  data-scale ten times the rows, and 5 GiB within a 256 MiB budget; needs 11 GiB of disk\n");
    return asked ? 0 : 2;
  }
  try {
    fmt::print("{}\n", suites.at(suite)().json());
  } catch (const std::exception& error) {
    fmt::print(stderr, "troupe-bench: {}\n", error.what());
    return 1;
  }
}
