#include <algorithm>
#include <vector>

#include "workloads.hpp"

namespace troupe::bench {
namespace {

void chain(const Runtime& runtime, int length) {
  Future<int> value = runtime.call<increment>(0);
  for (int i = 1; i < length; ++i) value = runtime.call<increment>(value);
  require(value.get() == length, "a chain of tasks");
}

void create_actors(const Runtime& runtime, int count) {
  std::vector<Actor<Counter>> actors;
  std::vector<Future<std::int64_t>> totals;
  totals.reserve(static_cast<std::size_t>(count));
  for (int i = 0; i < count; ++i) {
    totals.push_back(actors.emplace_back(runtime.spawn<Counter>()).call<&Counter::add>(1));
  }
  require(std::ranges::count(get_all(totals), 1) == count, "new actors");
}

void measure_one_node(const Registry& code, Figures& figures) {
  const Stopwatch starting;
  const Runtime runtime =
      start(code, {.address = "", .node_options = {{.cpus = 2, .store_bytes = std::uint64_t{2} << 30U}}});
  require(runtime.call<increment>(0).get() == 1, "the first task");
  figures.add("startup_s", starting.seconds());
  std::this_thread::sleep_for(std::chrono::seconds{2});
  figures.add("idle_pss_mib", proportional_memory_mib());

  const auto counter = runtime.spawn<Counter>();
  figures.add("tasks_sync_per_s", rate([&] { runtime.call<increment>(0).get(); }));
  figures.add("tasks_async_per_s",
              rate([&] { pipelined(1000, [&](int i) { return runtime.call<increment>(i); }); }, 1000));
  figures.add("tasks_chained_per_s", rate([&] { chain(runtime, 200); }, 200));
  figures.add("actor_calls_sync_per_s", rate([&] { counter.call<&Counter::add>(1).get(); }));
  figures.add("actor_calls_async_per_s",
              rate([&] { pipelined(1000, [&](int) { return counter.call<&Counter::add>(1); }); }, 1000));
  figures.add("actors_created_per_s", rate([&] { create_actors(runtime, 4); }, 4));
  figures.add("put_get_small_per_s", rate([&] { runtime.put(0).get(); }));

  const Array<std::uint8_t> large{std::vector<std::uint8_t>(std::size_t{64} << 20U, 1)};
  figures.add("put_pass_64mib_gib_per_s",
              rate([&] { require(runtime.call<first_byte>(runtime.put(large)).get() == 1, "a large value"); },
                   1.0 / 16));
  std::vector<std::uint8_t> target(large.size());
  figures.add("memcpy_64mib_gib_per_s",
              rate([&] { std::copy_n(large.data(), large.size(), target.data()); }, 1.0 / 16));
  require(target.back() == 1, "a copy");
}

void measure_two_nodes(const Registry& code, Figures& figures) {
  const Runtime runtime = start(code, {.address = "", .nodes = 2, .tcp = true});
  const CallOptions far{.node = NodeId{2}};
  figures.add("tcp_tasks_sync_per_s", rate([&] { runtime.call<increment>(far, 0).get(); }));
  figures.add("tcp_tasks_async_per_s",
              rate([&] { pipelined(1000, [&](int i) { return runtime.call<increment>(far, i); }); }, 1000));
  const auto counter = runtime.spawn<Counter>({.node = NodeId{2}});
  figures.add("tcp_actor_calls_sync_per_s", rate([&] { counter.call<&Counter::add>(1).get(); }));
  figures.add("tcp_actor_calls_async_per_s",
              rate([&] { pipelined(1000, [&](int) { return counter.call<&Counter::add>(1); }); }, 1000));
}

}  // namespace

Figures measure_core(const Registry& code) {
  Figures figures;
  measure_one_node(code, figures);
  measure_two_nodes(code, figures);
  measure_encryption(code, figures);
  return figures;
}

}  // namespace troupe::bench
