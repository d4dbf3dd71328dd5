// Starvation, fairness and the cost of a long queue, on simulated clocks.

#include <troupe/runtime/options.hpp>

#include <catch2/catch.hpp>

#include "actors/bench.hpp"
#include "actors/timed_cluster.hpp"

namespace troupe::detail::scheduling {
namespace {

using namespace std::chrono_literals;
using Catch::Contains;
using Program = TimedCluster::Program;

Demand needing(const Resources& need) { return {.need = Amounts::from(need)}; }

/// Queues enough tasks to outlast any test. The first `slots` are shorter, so that no two end together.
void keep_busy(Program& program, const Resources& need, Duration length, int slots) {
  for (int i = 1; i <= slots; ++i) program.call(needing(need), length * i / slots);
  for (int i = 0; i < 300 * slots; ++i) program.call(needing(need), length);
}

double seconds_until(TimedCluster& cluster, const ObjectRef& object) {
  const double seconds = cluster.run_until([&] { return object->settled; });
  CHECK_FALSE(object->failure);
  return seconds;
}

TEST_CASE("a large request waits for one of the small tasks that fill the cluster", "[PLACE-3]") {
  const int length = GENERATE(1, 4, 60);
  const int cpus = GENERATE(2, 8);
  const std::size_t nodes = GENERATE(1U, 3U);
  const std::string kind = GENERATE("task", "own task", "actor", "group", "gpus", "memory");
  CAPTURE(length, cpus, nodes, kind);
  const auto all = static_cast<double>(cpus);
  TimedCluster cluster{std::vector<Resources>(nodes, {.cpus = all, .gpus = all, .memory = 1000U * cpus})};
  Program& busy = cluster.add_program();
  Program& other = kind == "own task" ? busy : cluster.add_program();
  const Resources small = kind == "gpus"     ? Resources{.gpus = 1}
                          : kind == "memory" ? Resources{.memory = 1000}
                                             : Resources{.cpus = 1};
  keep_busy(busy, small, length * 1s, cpus * static_cast<int>(nodes));
  cluster.run_for(length * 2100ms);

  double waited = 0;
  if (kind == "actor") {
    other.place_actor(Amounts::from({.cpus = all}));
    waited = cluster.run_until([&] { return other.actors_placed == 1; });
  } else if (kind == "group") {
    waited = seconds_until(cluster, other.reserve(std::vector(nodes * cpus, Amounts::from({.cpus = 1}))));
  } else {
    const Resources large{.cpus = small.cpus * all, .gpus = small.gpus * all, .memory = small.memory * cpus};
    waited = seconds_until(cluster, other.call(needing(large), 0s));
  }
  // A task that runs for longer than the first patience may be given up on once.
  CHECK(waited < (length * 1s < WaitLine::min_recall_timeout ? 1.01 : 2) * length);
}

TEST_CASE("a large request is not passed by older requests that never run out", "[PLACE-3]") {
  TimedCluster cluster{{{.cpus = 2, .memory = 1U << 30U}}};
  Program& busy = cluster.add_program();
  Program& other = cluster.add_program();
  busy.call(needing({.cpus = 1}), 500ms);
  for (std::uint64_t i = 1; i < 500; ++i) busy.call(needing({.cpus = 1, .memory = i * i * i}), 1s);
  cluster.run_for(2100ms);
  CHECK(seconds_until(cluster, other.call(needing({.cpus = 2}), 0s)) < 1.01);
}

TEST_CASE("what a program runs elsewhere does not starve its request for one node", "[PLACE-3]") {
  TimedCluster cluster{{{.cpus = 2}, {.cpus = 1}, {.cpus = 1}, {.cpus = 1}, {.cpus = 1}}};
  Program& pinned = cluster.add_program();
  Program& wide = cluster.add_program();
  for (int i = 0; i < 200; ++i)
    pinned.call({.need = Amounts::from({.cpus = 1}), .node = head_node}, i == 0 ? 500ms : 1s);
  keep_busy(wide, {.cpus = 1}, 1s, 4);
  cluster.run_for(3100ms);
  CHECK(seconds_until(cluster, wide.call(needing({.cpus = 2}), 0s)) < 3);
}

TEST_CASE("a request that cannot fit when the running tasks end holds nothing back", "[PLACE-3]") {
  TimedCluster cluster{{{.cpus = 3}}};
  Program& busy = cluster.add_program();
  Program& other = cluster.add_program();
  other.place_actor(Amounts::from({.cpus = 1}));
  const ObjectRef task = other.call(needing({.cpus = 3}), 0s);
  const ObjectRef group = other.reserve({Amounts::from({.cpus = 2}), Amounts::from({.cpus = 1})});
  other.call({.need = Amounts::from({.cpus = 9}), .wait_for_nodes = true}, 0s);
  keep_busy(busy, {.cpus = 1}, 1s, 2);
  cluster.run_for(20100ms);
  CHECK(busy.cpu_time >= 39s);
  CHECK_FALSE((task->settled || group->settled));
  // Nor does it hide a smaller one behind it.
  CHECK(seconds_until(cluster, other.call(needing({.cpus = 2}), 0s)) < 1.01);
}

TEST_CASE("a claim leaves alone the room that it does not need", "[PLACE-3]") {
  TimedCluster cluster{{{.cpus = 4, .gpus = 1}}};
  Program& on_gpu = cluster.add_program();
  Program& on_cpus = cluster.add_program();
  for (std::uint64_t i = 0; i < 50; ++i)
    on_gpu.call(needing({.cpus = 1 + (0.001 * static_cast<double>(i % 2)), .gpus = 1}), 3s);
  keep_busy(on_cpus, {.cpus = 0.9}, 1s, 2);
  cluster.run_for(30100ms);
  CHECK(on_gpu.cpu_time >= 27s);
  CHECK(on_cpus.cpu_time >= 58s);
}

TEST_CASE("a claim lapses while a task does not end, and holds again when it has", "[PLACE-4]") {
  TimedCluster cluster{{{.cpus = 3}}};
  Program& busy = cluster.add_program();
  Program& other = cluster.add_program();
  const ObjectRef endless = busy.call(needing({.cpus = 1}), 100s);
  keep_busy(busy, {.cpus = 1}, 1s, 2);
  cluster.run_for(100ms);
  const ObjectRef large = other.call(needing({.cpus = 3}), 0s);
  cluster.run_for(60s);
  CHECK(busy.cpu_time >= 2 * (58s - WaitLine::min_recall_timeout));
  CHECK_FALSE(large->settled);
  seconds_until(cluster, endless);
  CHECK(seconds_until(cluster, large) < 1.01);
}

TEST_CASE("programs get equal shares, whatever their tasks' lengths and numbers of requests") {
  TimedCluster cluster{{{.cpus = 6, .memory = 1U << 30U}, {.cpus = 6, .memory = 1U << 30U}}};
  Program& varied = cluster.add_program();
  Program& slow = cluster.add_program();
  Program& quick = cluster.add_program();
  for (std::uint64_t i = 1; i < 1000; ++i) varied.call(needing({.cpus = 1, .memory = i * i}), 1s);
  keep_busy(slow, {.cpus = 1}, 3s, 4);
  keep_busy(quick, {.cpus = 1}, 200ms, 12);
  cluster.run_for(60s);
  for (const Program* program : {&varied, &slow, &quick})
    CHECK(std::chrono::duration<double>{program->cpu_time}.count() == Approx(240).epsilon(0.1));
}

TEST_CASE("the work of placing grows linearly with the number of different requests", "[PLACE-5]") {
  const std::string kind = GENERATE("memory", "cpus", "stuck", "labels", "groups");
  CAPTURE(kind);
  const auto work_for = [&](std::uint64_t count) {
    TimedCluster cluster{{{.cpus = 2, .memory = 3'000'000}}};
    Program& program = cluster.add_program();
    if (kind == "stuck") program.place_actor({.memory = 1'950'000});
    std::vector<ObjectRef> results;
    for (std::uint64_t i = 0; i < count; ++i) {
      const Amounts need{.cpus = Amounts::unit, .memory = static_cast<std::int64_t>(1'060'000 + i)};
      if (kind == "groups") {
        results.push_back(program.reserve({need}));
      } else if (kind == "cpus") {
        results.push_back(program.call({.need = {.cpus = static_cast<std::int64_t>(8200 + i)}}, 1ms));
      } else if (kind == "memory") {
        results.push_back(program.call({.need = need}, 1ms));
      } else {
        Demand demand{.need = need, .wait_for_nodes = true};
        if (kind == "labels") demand.labels["rack"] = std::to_string(i);
        program.call(demand, 1ms);
        results.push_back(
            program.call({.need = {.cpus = Amounts::unit, .memory = 1'049'000}, .spread = true}, 1ms));
      }
    }
    for (ObjectRef& result : results) {
      cluster.run_until([&] { return result->settled; });
      if (!result->settled || result->failure) FAIL("a request was not served");
      result = nullptr;
      program.run_deferred();
    }
    return static_cast<double>(cluster.placement_work());
  };
  CHECK(work_for(1000) / work_for(100) < 12);
}

TEST_CASE("a caller does no periodic work for tasks that only wait, and lets go of those it cancels") {
  TimedCluster cluster{{{.cpus = 1, .memory = 1000}}};
  Program& program = cluster.add_program();
  program.place_actor(Amounts::from({.cpus = 1}));
  std::vector<ObjectRef> results;
  for (std::uint64_t i = 1; i <= 50; ++i)
    results.push_back(program.call(needing({.cpus = 1, .memory = i}), 0s));
  cluster.run_for(5s);
  CHECK(program.wakes <= 2);
  for (const ObjectRef& result : results) program.cancel(result);
  cluster.run_for(20s);
  CHECK(program.warnings.empty());
  CHECK(cluster.pending() == 0);
}

TEST_CASE("the warnings for many requests are summed up", "[WARN-1]") {
  TimedCluster cluster{{{.cpus = 1, .memory = 1000}}};
  Program& program = cluster.add_program();
  program.place_actor(Amounts::from({.cpus = 1}));
  std::vector<ObjectRef> results;
  SECTION("that wait for room") {
    for (std::uint64_t i = 1; i <= 300; ++i) {
      program.call(needing({.cpus = 1, .memory = i}), 0s);
      program.call(needing({.cpus = 1, .memory = i}), 0s);
      cluster.run_for(10ms);
    }
    cluster.run_for(60s);
    CHECK(program.warnings ==
          std::vector<std::string>{"work has waited 10 s for 1 cpu, 1 B of memory. Held by actor Actor on "
                                   "node 1 (1 cpu). In all, 300 requests for work are waiting."});
  }
  SECTION("that wait for nodes") {
    for (std::uint64_t i = 1; i <= 300; ++i) {
      results.push_back(
          program.call({.need = Amounts::from({.cpus = 1, .memory = 1000 + i}), .wait_for_nodes = true}, 0s));
      cluster.run_for(10ms);
    }
    cluster.run_for(60s);
    REQUIRE(program.warnings.size() == 2);
    CHECK_THAT(program.warnings[1], Contains("waits for a node to join") && Contains("In all, 300 requests"));
    cluster.add_node({.cpus = 1, .memory = 2000});
    CHECK(seconds_until(cluster, results.back()) < 1);
  }
  SECTION("for groups") {
    for (int i = 0; i < 300; ++i) results.push_back(program.reserve({Amounts::from({.cpus = 1})}));
    cluster.run_for(60s);
    REQUIRE(program.warnings.size() == 1);
    CHECK_THAT(program.warnings[0], Contains("In all, 300 requests"));
  }
}

/// One node, whose holders and workers the test plays by hand.
struct Nesting {
  struct Held {
    LeaseId lease{};
    Address holder;
    Address worker;
  };
  static constexpr Address other_driver{head_node, Slot{2003}};

  Nesting(double cpus, std::size_t gpus) {
    bench.deliver(placement, head_address, JoinNode{node_with(1, cpus, gpus)});
  }

  /// Requests from `other_driver` and the head belong to a program of their own.
  void ask(Address from, const char* what, const Resources& need) {
    const bool actor = !from.is_process();
    const JobId job{actor || from == other_driver ? other_driver : some_driver};
    next_id(last);
    bench.deliver(placement, from,
                  RequestLease{last, PoolId{actor ? 0 : static_cast<std::uint64_t>(last)}, job, what,
                               needing(need), 1s});
  }
  /// The lease of that name, with a worker, if it has been granted.
  std::optional<Held> granted(const std::string& what) {
    for (const auto& [id, lease] : placement.ledger().leases()) {
      if (lease.asked.what != what) continue;
      const Held held{
          id, lease.holders.at(0).address, {head_node, Slot{3000 + (2 * static_cast<std::uint32_t>(id))}}};
      if (!lease.worker) bench.deliver(placement, head_address, WorkerAssigned{id, held.worker});
      return held;
    }
    return std::nullopt;
  }
  Held run(Address from, const char* what, const Resources& need) {
    ask(from, what, need);
    const std::optional<Held> held = granted(what);
    INFO(what);
    REQUIRE(held);
    return *held;
  }
  void set_blocked(const Held& held, bool blocked) {
    bench.deliver(placement, held.worker, LeaseBlocked{held.lease, blocked});
  }
  void finish(const Held& held) {
    bench.deliver(placement, held.holder, ReturnLease{held.lease});
    bench.deliver(placement, head_address, LeaseEnded{held.lease});
  }

  Bench bench{placement_address};
  PlacementActor placement{bench, bench};
  RequestId last{};
};

TEST_CASE("a claim on a blocked task's GPU keeps out strangers, but not its descendants",
          "[PLACE-3][PLACE-4]") {
  Nesting node{4, 2};
  const auto parent = node.run(some_driver, "parent", {.cpus = 1, .gpus = 1});
  node.set_blocked(parent, true);
  node.ask(Nesting::other_driver, "large", {.cpus = 4, .gpus = 2});
  node.ask(some_driver, "stranger", {.gpus = 1});
  CHECK_FALSE(node.granted("stranger"));
  node.finish(node.run(some_driver, "cpus alone", {.cpus = 4}));
  node.bench.advance(node.placement, 1s);
  CHECK_THAT(node.bench.take<StillWaiting>().at(0).why, Contains("stranger") && Contains("kept for large"));

  const auto child = node.run(parent.worker, "child", {.cpus = 2});
  node.set_blocked(child, true);
  node.finish(node.run(child.worker, "grandchild", {.cpus = 1, .gpus = 1}));
  node.finish(child);
  node.finish(parent);
  CHECK(node.granted("large"));
  CHECK_FALSE(node.granted("stranger"));
}

TEST_CASE("a claim lapses for a task that waits unseen, or for what another process asks", "[PLACE-4]") {
  Nesting node{2, 2};
  const auto parent = node.run(some_driver, "parent", {.cpus = 1, .gpus = 1});
  node.set_blocked(parent, GENERATE(false, true));
  node.ask(Nesting::other_driver, "large", {.cpus = 2, .gpus = 2});
  node.ask(some_driver, "awaited", {.cpus = 1, .gpus = 1});
  node.bench.advance(node.placement, WaitLine::min_recall_timeout - 1ms);
  CHECK_FALSE(node.granted("awaited"));
  node.bench.advance(node.placement, 1ms);
  CHECK(node.granted("awaited"));
}

TEST_CASE("an actor or group does not take the last room that a blocked task's children need", "[PLACE-4]") {
  Nesting node{2, 0};
  const bool group = GENERATE(false, true);
  const auto parent = node.run(some_driver, "parent", {.cpus = 1});
  if (group) {
    node.bench.deliver(node.placement, Nesting::other_driver,
                       ReserveGroup{{Nesting::other_driver, 1},
                                    {Nesting::other_driver},
                                    {Amounts::from({.cpus = 2})},
                                    GroupStrategy::Pack,
                                    false,
                                    10s});
  } else {
    node.ask(head_address, "Actor", {.cpus = 2});
  }
  const auto placed = [&] { return node.granted("Actor") || !node.bench.take<GroupReserved>().empty(); };
  node.ask(some_driver, "stranger", {.cpus = 1});
  for (int round = 0; round < 3; ++round) {
    node.ask(parent.worker, "child", {.cpus = 0.5});
    node.set_blocked(parent, true);
    const auto child = node.granted("child");
    REQUIRE(child);
    node.finish(*child);
    node.set_blocked(parent, false);
    CHECK_FALSE((placed() || node.granted("stranger")));
  }
  SECTION("but takes it when that task ends") { node.finish(parent); }
  SECTION("but takes it when that task waits for something else") {
    node.set_blocked(parent, true);
    node.bench.advance(node.placement, 100ms);
  }
  CHECK(placed());
}

}  // namespace
}  // namespace troupe::detail::scheduling
