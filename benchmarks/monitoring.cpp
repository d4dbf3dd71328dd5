#include <troupe/actors/cluster.hpp>
#include <troupe/actors/monitoring.hpp>

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <string>
#include <thread>
#include <vector>

#include "workloads.hpp"

namespace troupe::bench {
namespace {

/// The time of a burst of pipelined calls, on a new cluster, since some start out slower than others.
double time_of_burst(const Registry& code, const char* records_calls, bool on_actor) {
  const Runtime runtime = start(
      code,
      {.address = "", .node_options = {{.cpus = 2}}, .settings = {{record_calls_setting, records_calls}}});
  const auto counter = runtime.spawn<Counter>();
  const auto burst = [&](int rounds) {
    const Stopwatch watch;
    for (int round = 0; round < rounds; ++round) {
      on_actor ? pipelined(1000, [&](int) { return counter.call<&Counter::add>(1); })
               : pipelined(1000, [&](int i) { return runtime.call<increment>(i); });
    }
    return watch.seconds();
  };
  burst(50);
  return burst(200);
}

/// The median over pairs of bursts that take turns at going first, because the machine's speed drifts.
double recorded_rate_over_unrecorded(const Registry& code, bool on_actor) {
  constexpr int pairs = 61;
  std::vector<double> ratios;
  for (int pair = 0; pair < pairs; ++pair) {
    const bool off_first = pair % 2 == 0;
    const double first = time_of_burst(code, off_first ? "no" : "yes", on_actor);
    const double second = time_of_burst(code, off_first ? "yes" : "no", on_actor);
    ratios.push_back(off_first ? first / second : second / first);
  }
  std::ranges::sort(ratios);
  return ratios[pairs / 2];
}

/// Of a standalone cluster, which samples its use all the time.
double idle_cpu_percent(const Registry& code, int actor_count) {
  const auto folder = std::filesystem::temp_directory_path() / ("troupe-bench-" + std::to_string(getpid()));
  double percent = 0;
  {
    const Runtime runtime = start_head(code, {.network = {.token = "bench"}, .state_folder = folder});
    std::vector<Actor<Counter>> actors;
    pipelined(actor_count,
              [&](int) { return actors.emplace_back(runtime.spawn<Counter>()).call<&Counter::add>(1); });
    std::this_thread::sleep_for(std::chrono::seconds{3});
    const double before = cpu_seconds();
    const Stopwatch idle;
    std::this_thread::sleep_for(std::chrono::seconds{20});
    percent = 100 * (cpu_seconds() - before) / idle.seconds();
    require(usage_history(runtime, UsageSubject::Node, "1").size() > 5, "the samples of use");
  }
  remove_all(folder);
  return percent;
}

}  // namespace

Figures measure_monitoring(const Registry& code) {
  Figures figures;
  figures.add("tasks_recorded_over_unrecorded", recorded_rate_over_unrecorded(code, false));
  figures.add("actor_calls_recorded_over_unrecorded", recorded_rate_over_unrecorded(code, true));
  figures.add("idle_cpu_percent", idle_cpu_percent(code, 0));
  figures.add("idle_cpu_percent_with_100_actors", idle_cpu_percent(code, 100));
  return figures;
}

}  // namespace troupe::bench
