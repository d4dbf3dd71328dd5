#include <malloc.h>

#include <algorithm>
#include <array>
#include <thread>
#include <vector>

#include "workloads.hpp"

namespace troupe::bench {
namespace {

Runtime cluster_of(const Registry& code, double cpus) {
  return start(code, {.address = "", .node_options = {{.cpus = cpus}}});
}

/// Seconds per call of `take_time(microseconds)` in this process: a sleep overshoots.
double real_length(int microseconds) {
  const Stopwatch watch;
  for (int i = 0; i < 200; ++i) take_time(microseconds);
  return watch.seconds() / 200;
}

/// Four tasks of 1 s among 2,000 of 1 ms, after a burst that has widened the pipelines.
void measure_balance(const Registry& code, Figures& figures) {
  const Runtime runtime = cluster_of(code, 2);
  std::vector<int> lengths(2000, 1000);
  for (const int position : {0, 1, 500, 1000}) lengths.insert(lengths.begin() + position, 1'000'000);
  const double ideal = (4 + (2000 * real_length(1000))) / 2;
  pipelined(20'000, [&](int) { return runtime.call<take_time>(0); });
  const Stopwatch mixed;
  pipelined(static_cast<int>(lengths.size()),
            [&](int i) { return runtime.call<take_time>(lengths[static_cast<std::size_t>(i)]); });
  figures.add("mixed_tasks_time_over_ideal", mixed.seconds() / ideal);

  pipelined(20'000, [&](int) { return runtime.call<take_time>(0); });
  const Future<void> slow = runtime.call<take_time>(1'000'000);
  const Stopwatch behind;
  pipelined(100, [&](int i) { return runtime.call<increment>(i); });
  figures.add("tasks_behind_a_long_one_s", behind.seconds());
  slow.get();

  std::this_thread::sleep_for(std::chrono::seconds{1});
  const double before = cpu_seconds();
  const Stopwatch idle;
  std::this_thread::sleep_for(std::chrono::seconds{5});
  figures.add("idle_cpu_percent", 100 * (cpu_seconds() - before) / idle.seconds());
}

/// Tasks that each keep a core busy for about 200 microseconds, on as many workers as cores and on more.
void measure_crowding(const Registry& code, Figures& figures) {
  const double cores = std::thread::hardware_concurrency();
  const auto tasks_per_second = [&](double workers) {
    const Runtime runtime = cluster_of(code, workers);
    return rate([&] { pipelined(1000, [&](int) { return runtime.call<compute>(100'000); }); }, 1000);
  };
  const double fitting = tasks_per_second(cores);
  figures.add("rate_with_8_workers_a_core_over_1", tasks_per_second(8 * cores) / fitting);
}

/// Every task is queued before the first may run: the only worker is kept busy until then.
void measure_queueing(const Registry& code, Figures& figures) {
  const auto seconds_for = [&](int count, double& mib) {
    const Runtime runtime = cluster_of(code, 1);
    runtime.call<increment>(0).get();
    const Future<void> blocker = runtime.call<wait_for_cancel>();
    std::vector<Future<int>> futures;
    const Stopwatch queueing;
    futures.reserve(static_cast<std::size_t>(count));
    for (int i = 0; i < count; ++i) futures.push_back(runtime.call<increment>(i));
    const double queued_in = queueing.seconds();
    mib = proportional_memory_mib();
    const Stopwatch running;
    blocker.cancel();
    require(get_all(futures).back() == count, "the last queued task");
    return queued_in + running.seconds();
  };
  const auto median_of_three = [&](int count, double& mib) {
    std::array<double, 3> seconds{};
    for (double& round : seconds) {
      malloc_trim(0);  // So that every round pays for fresh memory.
      round = seconds_for(count, mib);
    }
    std::ranges::sort(seconds);
    return seconds[1];
  };
  double mib = 0;
  const double small = median_of_three(100'000, mib);
  const double large = median_of_three(1'000'000, mib);
  figures.add("million_queued_tasks_mib", mib);
  figures.add("million_queued_tasks_s", large);
  figures.add("million_over_100k_time", large / small);
}

void measure_many_actors(const Registry& code, Figures& figures) {
  constexpr int count = 100'000;
  malloc_trim(0);
  const Runtime runtime = cluster_of(code, 2);
  const Stopwatch watch;
  std::vector<Actor<Counter>> actors;
  std::vector<Future<std::int64_t>> totals;
  totals.reserve(count);
  for (int i = 0; i < count; ++i) {
    totals.push_back(
        actors.emplace_back(runtime.spawn<Counter>({.shared_worker = true})).call<&Counter::add>(1));
  }
  require(std::ranges::count(get_all(totals), 1) == count, "shared actors");
  figures.add("100k_shared_actors_s", watch.seconds());
  figures.add("100k_shared_actors_mib", proportional_memory_mib());
}

void measure_growth(const Registry& code, Figures& figures) {
  malloc_trim(0);
  const Runtime runtime = cluster_of(code, 2);
  const auto counter = runtime.spawn<Counter>();
  const auto make_millions_of_calls = [&](int millions) {
    for (int round = 0; round < 500 * millions; ++round) {
      pipelined(1000, [&](int i) { return runtime.call<increment>(i); });
      pipelined(1000, [&](int) { return counter.call<&Counter::add>(1); });
    }
    return proportional_memory_mib();
  };
  figures.add("after_1_million_calls_mib", make_millions_of_calls(1));
  figures.add("after_11_million_calls_mib", make_millions_of_calls(10));
}

/// A task of 2 CPUs arrives while another program keeps both busy with tasks of 1 s, half a second apart.
void measure_wait_for_room(const Registry& code, Figures& figures) {
  const Runtime busy = cluster_of(code, 2);
  const Runtime other = start(code, {.address = busy.address()});
  other.call<increment>(0).get();
  std::vector backlog{busy.call<take_time>(500'000)};
  while (backlog.size() < 40) backlog.push_back(busy.call<take_time>(1'000'000));
  backlog[1].get();
  const Stopwatch watch;
  other.call<increment>({.cpus = 2}, 0).get();
  figures.add("wait_for_2_cpus_behind_1_s_tasks_s", watch.seconds());
  for (const Future<void>& task : backlog) task.cancel();
}

/// Each task asks for a different amount of memory, while another program makes one call after another.
void measure_distinct_demands(const Registry& code, Figures& figures) {
  struct Cost {
    double seconds = 0;
    double cpu_seconds = 0;
  };
  double longest_call = 0;
  const auto cost_of = [&](int count) {
    const Runtime runtime = cluster_of(code, 2);
    const Runtime other = start(code, {.address = runtime.address()});
    runtime.call<increment>(0).get();
    other.call<increment>(0).get();
    const std::jthread bystander{[&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        const Stopwatch call;
        other.call<increment>({.spread = true}, 0).get();  // Which takes a new lease each time.
        longest_call = std::max(longest_call, call.seconds());
        take_time(10'000);
      }
    }};
    const double before = cpu_seconds();
    const Stopwatch watch;
    pipelined(count, [&](int i) {
      return runtime.call<increment>({.memory = 1'000'000 + static_cast<std::uint64_t>(i)}, i);
    });
    return Cost{watch.seconds(), cpu_seconds() - before};
  };
  const Cost small = cost_of(2000);
  const Cost large = cost_of(20'000);
  figures.add("20k_distinct_demands_s", large.seconds);
  figures.add("20k_over_2k_distinct_demands_cpu", large.cpu_seconds / small.cpu_seconds);
  figures.add("longest_call_beside_20k_distinct_demands_s", longest_call);
}

/// How much longer ten times the work takes. `work(runtime, times)` does it once or ten times over.
template <class Work>
double time_for_ten_times(const Registry& code, Work work) {
  const auto median_seconds = [&](int times) {
    std::array<double, 3> seconds{};
    for (double& round : seconds) {
      Runtime runtime = cluster_of(code, 2);
      runtime.call<recurse>(3, 2).get();
      const Stopwatch watch;
      work(runtime, times);
      round = watch.seconds();
    }
    std::ranges::sort(seconds);
    return seconds[1];
  };
  return median_seconds(10) / median_seconds(1);
}

void measure_waits(const Registry& code, Figures& figures) {
  const auto add = [&](const char* name, auto work) { figures.add(name, time_for_ten_times(code, work)); };
  add("ten_times_wait_loop", [](Runtime& runtime, int times) { wait_in_loop(runtime, 20'000 * times, 1); });
  add("ten_times_wait_loop_in_task",
      [](Runtime& runtime, int times) { runtime.call<wait_in_loop>(20'000 * times, 1U).get(); });
  add("ten_times_wait_for_all_in_task",
      [](Runtime& runtime, int times) { runtime.call<wait_in_loop>(20'000 * times, SIZE_MAX).get(); });
  add("ten_times_wide_recursion",
      [](Runtime& runtime, int times) { runtime.call<recurse>(times == 1 ? 5 : 6, 10).get(); });
  add("ten_times_deep_recursion",
      [](Runtime& runtime, int times) { runtime.call<recurse>(2000 * times, 1).get(); });
}

}  // namespace

Figures measure_scale(const Registry& code) {
  Figures figures;
  measure_balance(code, figures);
  measure_crowding(code, figures);
  measure_growth(code, figures);
  measure_queueing(code, figures);
  measure_many_actors(code, figures);
  measure_wait_for_room(code, figures);
  measure_distinct_demands(code, figures);
  measure_waits(code, figures);
  return figures;
}

}  // namespace troupe::bench
