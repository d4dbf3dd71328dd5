// The call workloads of ray_core.py through Ray's C++ API, as one JSON object on standard output.
//
//   ray_core LIBRARY     LIBRARY is this file, linked as a shared library for Ray's workers
//
// compare_core.py builds and runs it. Give it a process namespace, since it ends with `ray stop`.
#include <ray/api.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdio>
#include <stdexcept>
#include <utility>
#include <vector>

int increment(int value) { return value + 1; }

struct Counter {
  static Counter* make() { return new Counter; }
  int add(int amount) { return total += amount; }
  int total = 0;
};

RAY_REMOTE(increment, Counter::make, &Counter::add);

namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>{Clock::now() - start}.count();
}

/// Median units a second over three rounds of 1.5 s, after one to warm up.
template <class Work>
double rate(Work work, double units = 1) {
  std::array<double, 4> rates{};
  for (double& round : rates) {
    const auto start = Clock::now();
    double calls = 0;
    for (; seconds_since(start) < 1.5; ++calls) work();
    round = calls * units / seconds_since(start);
  }
  std::sort(rates.begin() + 1, rates.end());
  return rates[2];
}

/// References are assigned, never move-constructed: Ray's move constructor releases the object for a moment.
template <class Call>
void pipelined(std::size_t count, Call call) {
  std::vector<ray::ObjectRef<int>> results(count);
  for (auto& result : results) result = call();
  ray::Get(results);
}

void chain(int length) {
  ray::ObjectRef<int> value = ray::Task(increment).Remote(0);
  for (int i = 1; i < length; ++i) value = ray::Task(increment).Remote(value);
  if (*ray::Get(value) != length) throw std::runtime_error{"wrong result: a chain of tasks"};
}

void create_actors(std::size_t count) {
  std::vector<ray::ActorHandle<Counter>> actors;
  pipelined(count, [&] {
    return actors.emplace_back(ray::Actor(Counter::make).Remote()).Task(&Counter::add).Remote(1);
  });
  for (auto& actor : actors) actor.Kill();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fputs("Usage: ray_core LIBRARY\n", stderr);
    return 2;
  }
  ray::RayConfig config;
  config.head_args = {"--num-cpus=2", "--include-dashboard=false", "--disable-usage-stats"};
  config.code_search_path = {argv[1]};
  const auto task = [] { return ray::Task(increment).Remote(1); };

  const auto start = Clock::now();
  ray::Init(config, 1, argv);
  ray::Get(task());
  const double startup = seconds_since(start);

  auto counter = ray::Actor(Counter::make).Remote();
  const auto actor_call = [&] { return counter.Task(&Counter::add).Remote(1); };
  const std::vector<std::pair<const char*, double>> figures{
      {"startup_s", startup},
      {"tasks_sync_per_s", rate([&] { ray::Get(task()); })},
      {"tasks_async_per_s", rate([&] { pipelined(1000, task); }, 1000)},
      {"tasks_chained_per_s", rate([] { chain(200); }, 200)},
      {"actor_calls_sync_per_s", rate([&] { ray::Get(actor_call()); })},
      {"actor_calls_async_per_s", rate([&] { pipelined(1000, actor_call); }, 1000)},
      {"actors_created_per_s", rate([] { create_actors(4); }, 4)},
      {"put_get_small_per_s", rate([] { ray::Get(ray::Put(0)); })}};

  std::printf("\n{\"peer\": \"ray-cpp\"");
  for (const auto& [name, value] : figures) std::printf(", \"%s\": %.3f", name, value);
  std::printf("}\n");
  std::fflush(stdout);
  ray::Shutdown();
}
