// A runtime under strain: a full queue, a lost head, and a deadline to end by.

#include <troupe/actors/cluster.hpp>
#include <troupe/actors/monitoring.hpp>
#include <troupe/runtime/metrics.hpp>

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <future>

#include "actors/harness.hpp"
#include "hosting/driver.hpp"
#include "support/freeze.hpp"

namespace troupe::testing::strain {
namespace {

struct Echo {
  int echo(int value) const { return value; }
};

const Registration registration{
    [](Registry& code) { code.add_actor<Echo>("Echo").add<&Echo::echo>("echo"); }};

template <class Expected>
bool throws(const std::function<void()>& action) {
  try {
    action();
  } catch (const Expected&) {
    return true;
  }
  return false;
}

TEST_CASE("a caller whose queue is full is refused if it chose so") {
  const ScratchFolder folder;
  const Runtime runtime = cluster_with({1}, {.max_unfinished_calls = 2, .when_full = WhenFull::Refuse});
  const auto echo = runtime.spawn<Echo>();
  const Future<int> running = runtime.call<hold>(folder / "gate");
  const Future<int> queued = runtime.call<add_one>(1);
  CHECK_THAT(message_of<LimitExceeded>([&] { runtime.call<add_one>(2); }),
             Contains("`max_unfinished_calls` is 2"));
  CHECK_THROWS_AS(echo.call<&Echo::echo>(2), LimitExceeded);
  const Future<int> continued =
      runtime.put(3).then([&](int three) { return echo.call<&Echo::echo>(three).get(); });
  CHECK(continued.get() == 3);
  mark(folder / "gate");
  CHECK(queued.get() == 2);
  CHECK(runtime.call<add_one>(2).get() == 3);

  CHECK_THROWS_AS(start_cluster({.max_unfinished_calls = 0}), InvalidArgument);
  CHECK_THROWS_AS(start_cluster({.when_full = WhenFull::Refuse}), InvalidArgument);
}

TEST_CASE("otherwise it waits for room, or for the runtime's end") {
  const ScratchFolder folder;
  Runtime runtime = cluster_with({2}, {.max_unfinished_calls = 1});
  const Future<int> first = runtime.call<hold>(folder / "first");
  auto second = std::async(std::launch::async, [&] {
    runtime.call<hold>(folder / "second");
    return first.ready();
  });
  REQUIRE(marked(folder / "first.entered"));
  mark(folder / "first");
  CHECK(second.get());

  auto third = std::async(std::launch::async, [&] { runtime.call<add_one>(1); });
  REQUIRE(marked(folder / "second.entered"));
  runtime.shutdown();
  CHECK_THROWS_AS(third.get(), Disconnected);
}

TEST_CASE("a shutdown with time to spare refuses new calls and finishes the others") {
  const ScratchFolder folder;
  Runtime runtime = cluster_with({1}, {.worker_threads = GENERATE(false, true)});
  const Future<int> running = runtime.call<hold>(folder / "gate");
  const Future<int> continued =
      runtime.call<add_one>(1).then([&](int two) { return runtime.call<add_one>(two).get(); });
  auto drained = std::async(std::launch::async, [&] { return runtime.shutdown_within(1h); });
  CHECK(eventually([&] { return throws<Disconnected>([&] { runtime.call<add_one>(0); }); }));
  mark(folder / "gate");
  CHECK(drained.get());
  CHECK(running.get() > 0);
  CHECK(continued.get() == 3);
  CHECK_FALSE(runtime.connected());
}

TEST_CASE("a shutdown whose time is up ends what is left, even a frozen node") {
  const ScratchFolder folder;
  Runtime runtime = cluster_with({1});
  const Future<int> stuck = runtime.call<hold>(folder / "gate");
  REQUIRE(marked(folder / "gate.entered"));
  const std::vector<int> cluster = descendants_of(getpid());
  if (GENERATE(false, true)) freeze(runtime.nodes().at(0).pid);
  auto drained = std::async(std::launch::async, [&] { return runtime.shutdown_within(50ms); });
  REQUIRE(drained.wait_for(9s) == std::future_status::ready);  // Without a deadline, a frozen node gets 10 s.
  CHECK_FALSE(drained.get());
  CHECK_THROWS_AS(stuck.get(), Disconnected);
  CHECK(eventually([&] { return std::ranges::none_of(cluster, is_running); }));
}

TEST_CASE("a driver whose own node is frozen loses the cluster, and one whose node runs does not") {
  const Runtime cluster = cluster_with({1});
  const int node = cluster.nodes().at(0).pid;
  CapturedLog log;
  const auto driver =
      detail::Driver::attach(registered_code().table(), cluster.address(),
                             {.node_check_interval = 50ms, .log = log.sink(), .on_lost = [] {}});
  const Context context{driver->core()};
  rlimit descriptors{};
  REQUIRE(prlimit(node, RLIMIT_NOFILE, nullptr, &descriptors) == 0);
#ifndef __SANITIZE_ADDRESS__  // It needs descriptors of its own.
  const rlimit exhausted{.rlim_cur = 5, .rlim_max = descriptors.rlim_max};
  if (GENERATE(false, true)) REQUIRE(prlimit(node, RLIMIT_NOFILE, &exhausted, nullptr) == 0);
#endif
  context.sleep(1s);  // More than its patience.
  REQUIRE(prlimit(node, RLIMIT_NOFILE, &descriptors, nullptr) == 0);
  CHECK(context.nodes().size() == 1);

  freeze(node);
  const Future<int> unfinished = context.call<add_one>(1);
  CHECK_THAT(message_of<Disconnected>([&] { unfinished.get(30s); }),
             Contains("node 1") && Contains("not answered"));
  kill(node, SIGCONT);
  log.await("the cluster was lost");
  CHECK(cluster.call<add_one>(1).get() == 2);
}

TEST_CASE("calls fail while the head is lost, and work again once it is back") {
  const ScratchFolder folder;
  HeadOptions options{.network = {.token = "t"},
                      .node = {.cpus = 1},
                      .state_folder = folder / "head",
                      .log = [](const LogRecord& /*record*/) {}};
  Runtime head = start_head(registered_code(), options);
  const std::string address = head.address();
  options.network.port = std::stoi(address.substr(address.rfind(':') + 1));
  CapturedLog log;
  Runtime runtime = start_cluster({.address = address, .log = log.sink(), .token = "t"});
  const Context copy{static_cast<const Context&>(runtime)};
  const auto lasting = runtime.spawn<Echo>({.name = "lasting", .detached = true});
  const Future<int> earlier = lasting.call<&Echo::echo>(1);
  CHECK(earlier.get() == 1);
  const GaugeMetric level{runtime, {"level"}};
  const CounterMetric losses{runtime, {"losses_total"}};
  level.set(40);

  for (int loss = 0; loss < 2; ++loss) {
    const Future<int> unfinished = runtime.call<hold>(folder / "gate");
    signal_node(head, NodeId{1}, SIGKILL);
    CHECK_THROWS_AS(unfinished.get(), Disconnected);
    CHECK_THROWS_AS(runtime.call<add_one>(1), Disconnected);
    CHECK_FALSE(runtime.connected());
    losses.add();
    log.await("still trying");
    head.shutdown();
    head = start_head(registered_code(), options);
    REQUIRE(eventually([&] { return runtime.connected(); }));
    CHECK(copy.call<add_one>(loss).get() == loss + 1);
  }
  log.await("joined the cluster at " + address + " again");
  CHECK(eventually([&] {
    const std::vector<MetricSeries> metrics = read_metrics(runtime);
    return metrics.size() >= 2 && metrics[0].value == 40 && metrics[1].name == "losses_total" &&
           metrics[1].value >= 1;
  }));
  CHECK(runtime.find_actor<Echo>("lasting").value().call<&Echo::echo>(2).get() == 2);
  CHECK_THROWS_AS(lasting.call<&Echo::echo>(3), Disconnected);
  CHECK_THROWS_AS(runtime.call<add_one>(earlier), Disconnected);
  CHECK(earlier.get() == 1);

  head.shutdown();
  CHECK(eventually([&] { return !runtime.connected(); }));
  runtime.shutdown();
  CHECK(descendants_of(getpid()).empty());
}

}  // namespace
}  // namespace troupe::testing::strain
