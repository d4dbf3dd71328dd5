#include <troupe/actors/cluster.hpp>
#include <troupe/actors/cluster_state.hpp>
#include <troupe/actors/monitoring.hpp>
#include <troupe/runtime/metrics.hpp>

#include <cmath>

#include "actors/harness.hpp"

namespace troupe::testing::monitoring {
namespace {

int refuse(const std::string& why) { throw std::runtime_error{why}; }

int crash_once(const std::string& gate) {
  if (mark(gate) == 1) die();
  return 1;
}

struct Stock {
  explicit Stock(Context& context) : level{context, {"stock_level"}}, moves{context, {"stock_moves_total"}} {}
  void set(double amount) const {
    level.set(amount);
    moves.add();
  }
  GaugeMetric level;
  CounterMetric moves;
};

int refuse_later(const std::string& gate) {
  hold(gate);
  return refuse("late");
}

struct Saver {
  explicit Saver(std::string gate) : gate{std::move(gate)} {}
  std::string gate;
  void save() const { hold(gate); }
  void stick() const { hold(gate + "-never"); }
  [[nodiscard]] std::string last_cause(Context& context) const {
    return context.last_restart().value_or(Restart{}).cause;
  }
};

const Registration registration{[](Registry& code) {
  code.add<refuse_later>("refuse_later");
  code.add_actor<Saver, std::string>("Saver")
      .on_stop<&Saver::save>()
      .add<&Saver::stick>("stick")
      .add<&Saver::last_cause>("last_cause");
  code.add<refuse>("refuse").add<crash_once>("crash_once");
  code.add_actor<Stock>("Stock").add<&Stock::set>("set");
}};

std::vector<CallInfo> calls_in(const Context& context, CallState state) {
  std::vector<CallInfo> calls = inspect_cluster(context, InspectionDepth::Calls).calls;
  std::erase_if(calls, [&](const CallInfo& call) { return call.state != state; });
  return calls;
}

bool metric_reaches(const Context& context, const std::string& name, double value) {
  return eventually([&] {
    double sum = 0;
    for (const MetricSeries& series : read_metrics(context)) sum += series.name == name ? series.value : 0;
    return sum == value;
  });
}

TEST_CASE("each unfinished call says what it waits for, and ended ones stay in the history") {
  const ScratchFolder folder;
  const std::string gate = folder / "gate";
  const Runtime runtime = cluster_with({1}, {.worker_threads = GENERATE(false, true)});
  const Future<int> held = runtime.call<hold>(gate);
  const Future<int> dependent = runtime.call<add_one>(held);
  REQUIRE(marked(gate + ".entered"));
  const Future<int> queued = runtime.call<own_pid>({.cpus = 0.5});

  const CallInfo running = calls_in(runtime, CallState::Running).at(0);
  CHECK(running.pid != 0);
  CHECK(running.ran <= running.age);
  CHECK(calls_in(runtime, CallState::Waiting).at(0).waits_for == running.name + " (" + running.id + ")");
  CHECK(calls_in(runtime, CallState::Queued).at(0).waits_for == "a worker with 0.5 cpus");

  queued.cancel();
  mark(gate);
  dependent.get();
  CHECK(calls_in(runtime, CallState::Succeeded).size() == 2);
  CHECK(calls_in(runtime, CallState::Cancelled).size() == 1);
  CHECK(calls_in(runtime, CallState::Running).empty());
}

TEST_CASE("a flood of calls is counted in full, and pushes no failure out of the history", "[HISTORY-1]") {
  const ScratchFolder folder;
  const Runtime runtime = cluster_with({1});
  CHECK(runtime.call<crash_once>((folder / "crashes").string()).get() == 1);
  std::vector<Future<int>> results;
  results.reserve(5000);
  for (int i = 0; i < 5000; ++i) results.push_back(runtime.call<add_one>(i));
  get_all(results);
  CHECK_THROWS(runtime.call<refuse>("no").get());

  const std::vector<CallInfo> failed = calls_in(runtime, CallState::Failed);
  REQUIRE(failed.size() == 2);
  CHECK_THAT(failed[0].failure, Catch::EndsWith(": no"));
  CHECK_THAT(failed[1].failure, Contains("runs again") && Contains("SIGKILL"));
  CHECK(calls_in(runtime, CallState::Succeeded).size() < 5000);
  CHECK(metric_reaches(runtime, "troupe_calls_total", 5002));
}

TEST_CASE("a program can turn the record of its calls off") {
  const Runtime runtime = cluster_with({1}, {.settings = {{record_calls_setting, "no"}}});
  runtime.call<add_one>(1).get();
  CHECK(inspect_cluster(runtime, InspectionDepth::Calls).calls.empty());
  CHECK(read_metrics(runtime).empty());
  CHECK_THROWS_WITH(cluster_with({1}, {.settings = {{record_calls_setting, "0"}}}), Contains("yes or no"));
}

TEST_CASE("only a failure that nobody has read is logged, and a flood of them is summed up") {
  CapturedLog log;
  {
    const ScratchFolder folder;
    const Runtime runtime = cluster_with({1}, {.log = log.sink()});
    {
      const Future<int> first = runtime.call<refuse>("first");
      wait(std::vector{first});
      const std::vector batch{first, runtime.call<refuse_later>(folder / "gate")};
      CHECK_THROWS(get_all(batch));
      mark(folder / "gate");
      wait(batch, 2);
    }
    CHECK_THROWS(runtime.call<refuse>("read").get());
    CHECK_THROWS(runtime.call<add_one>(runtime.call<refuse>("inherited")).get());
    CHECK_THROWS(runtime.call<refuse>("continued").then([](int value) { return value; }).get());
    runtime.call<add_one>(runtime.call<refuse>("dropped"));
    CHECK_THAT(log.await("nobody read").text,
               Catch::StartsWith("nobody read this failure: refuse threw") && Catch::EndsWith("dropped"));
    for (int i = 0; i < 50; ++i) wait(std::vector{runtime.call<refuse>("dropped")}, 1);
  }
  std::size_t failures = 0;
  for (const LogRecord& record : log.records()) {
    CHECK_THAT(record.text, Catch::Matches("nobody read (this failure: .* dropped|[0-9]+ more failures?)"));
    failures += record.text.ends_with("dropped")
                    ? 1
                    : std::stoul(record.text.substr(std::string_view{"nobody read "}.size()));
  }
  CHECK(failures == 51);
  CHECK(log.records().size() < 20);
}

TEST_CASE("a restart on request cuts a call short, but not a stop hook") {
  const ScratchFolder folder;
  const Runtime runtime = cluster_with({1}, {.log = [](const LogRecord& /*record*/) {}});
  const auto saver = runtime.spawn<Saver>({.restarts = 1}, folder / "gate");
  CHECK(saver.call<&Saver::last_cause>().get().empty());
  const std::string id = list_actors(runtime).at(0).id;
  restart_actor(runtime, id);
  REQUIRE(marked(folder / "gate.entered"));
  runtime.sleep(4s);  // The fault itself.
  mark(folder / "gate");
  CHECK_THAT(saver.call<&Saver::last_cause>().get(), Catch::EndsWith("was restarted on request"));

  const Future<void> stuck = saver.call<&Saver::stick>();
  REQUIRE(marked(folder / "gate-never.entered"));
  restart_actor(runtime, id);
  CHECK_THROWS_AS(stuck.get(), ActorDied);
  CHECK_THAT(saver.call<&Saver::last_cause>().get(), Catch::EndsWith("by force"));
}

TEST_CASE("a gauge sums its live processes, and a counter keeps what dead ones added") {
  const Runtime runtime = cluster_with({1, 1});
  const auto one = runtime.spawn<Stock>({.node = NodeId{1}});
  const auto other = runtime.spawn<Stock>({.node = NodeId{2}});
  one.call<&Stock::set>(1);
  one.call<&Stock::set>(3);
  other.call<&Stock::set>(40);
  CHECK(metric_reaches(runtime, "stock_level", 43));
  kill_node(runtime, NodeId{2});
  CHECK(metric_reaches(runtime, "stock_level", 3));
  CHECK(metric_reaches(runtime, "stock_moves_total", 3));
  CHECK(inspect_cluster(runtime, InspectionDepth::Usage).silent_nodes.empty());
}

TEST_CASE("a metric that Prometheus would not take is refused") {
  const Runtime runtime = cluster_with({1});
  for (const MetricOptions& options : std::vector<MetricOptions>{{""},
                                                                 {"1st"},
                                                                 {"a-b"},
                                                                 {"troupe_x"},
                                                                 {"x_count"},
                                                                 {"x", "", {{"le", "1"}}},
                                                                 {"x", "", {{"a b", "1"}}}})
    CHECK_THROWS_AS(CounterMetric(runtime, options), InvalidArgument);
  CHECK_THROWS_WITH(HistogramMetric(runtime, {"h"}, {2, 2}), Contains("each above the last"));
  const CounterMetric counter{runtime, {"x"}};
  CHECK_THROWS_WITH(GaugeMetric(runtime, {"x"}), Contains("another kind"));
  CHECK_THROWS_AS(counter.add(-1), InvalidArgument);
  CHECK_THROWS_AS(counter.add(NAN), InvalidArgument);
  for (int i = 1; i < 1000; ++i) CounterMetric{runtime, {"x", "", {{"i", std::to_string(i)}}}}.add();
  CHECK_THROWS_AS(CounterMetric(runtime, {"y"}), LimitExceeded);
}

TEST_CASE("a draining node does not stay for its copies of other nodes' values") {
  const Runtime runtime = cluster_with({1, 1});
  const auto large = runtime.put(std::string(1 << 20, 'x'));
  const auto size_of = [](const std::string& text) { return text.size(); };
  CHECK(runtime.call({.node = NodeId{2}}, size_of, large).get() == 1 << 20);
  REQUIRE(runtime.store_stats(NodeId{2}).blocks == 1);
  drain_node(runtime, NodeId{2});
  CHECK(eventually([&] { return !runtime.nodes().at(1).alive; }));
  CHECK(large.get().size() == 1 << 20);
}

}  // namespace
}  // namespace troupe::testing::monitoring
