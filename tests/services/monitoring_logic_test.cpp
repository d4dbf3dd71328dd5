// The monitor's bounds, on a clock of the test's own.

#include "actors/harness.hpp"
#include "monitoring/call_history.hpp"
#include "monitoring/metric_store.hpp"
#include "monitoring/process_meter.hpp"
#include "monitoring/usage_history.hpp"

namespace troupe::detail::monitoring_logic {
namespace {

using namespace std::chrono_literals;

constexpr Time noon{12h};
constexpr Address worker{NodeId{1}, Slot::FirstProcess};

TEST_CASE("the history of calls keeps the newest, and failures apart") {
  CallHistory history;
  history.add(worker, {.calls = {{.name = "bad", .state = CallState::Failed}}}, noon);
  for (std::size_t i = 1; i <= CallHistory::max_others + 5; ++i)
    history.add(worker, {.calls = {{.name = std::to_string(i)}}}, noon + (1ms * i));
  const std::vector<CallInfo> calls = history.list(noon + 1h);
  REQUIRE(calls.size() == CallHistory::max_others + 1);
  CHECK(calls.front().name == "10005");
  CHECK(calls.back().name == "bad");
  CHECK(calls.back().age == 1h);
}

TEST_CASE("a week of usage fits in a few samples, which span it without large gaps") {
  UsageHistory history;
  Time now = noon;
  for (; now < noon + (7 * 24h); now += 1min) history.add({.nodes = {{NodeId{1}}}}, now);
  const std::vector<UsageSample> samples = history.of(UsageSubject::Node, "1", now);
  REQUIRE(samples.size() == UsageHistory::max_samples);
  CHECK(samples.front().age == 7 * 24h);
  CHECK(samples[samples.size() - 100].age == 100min);
  for (std::size_t i = 1; i < samples.size(); ++i) REQUIRE(samples[i - 1].age - samples[i].age < 3h);
}

TEST_CASE("the usage of processes that ended long ago is forgotten") {
  UsageHistory history;
  for (std::size_t i = 0; i < UsageHistory::max_ended + 2; ++i)
    history.add({.processes = {{.id = std::to_string(i)}}}, noon + (1s * i));
  CHECK(history.of(UsageSubject::Process, "0", noon).empty());
  CHECK(history.of(UsageSubject::Process, "1", noon).size() == 1);
}

TEST_CASE("metrics outlast their program for a while, and past the limit the program is told once") {
  MetricStore store;
  Activity activity{.origin = {"job"}};
  for (std::size_t i = 0; i <= MetricStore::max_series; ++i)
    activity.metrics.push_back({"m" + std::to_string(i)});
  CHECK_THAT(store.add(worker, activity, noon).value(), Catch::Contains("'m5000' is dropped"));
  CHECK_FALSE(store.add(worker, activity, noon));
  CHECK(store.list(noon + 1h).size() == MetricStore::max_series);
  store.on_death(worker, noon + 1h);
  CHECK(store.list(noon + 1h + 9min).size() == MetricStore::max_series);
  CHECK(store.list(noon + 1h + 11min).empty());
}

TEST_CASE("a metric that changes its kind starts afresh, once the program with the old kind has ended") {
  MetricStore store;
  CHECK_FALSE(store.add(worker, {.origin = {"old"}, .metrics = {{.name = "m", .value = 5}}}, noon));
  const Activity changed{.origin = {"new"},
                         .metrics = {{.name = "m", .kind = MetricKind::Gauge, .value = 1}}};
  const Address other{NodeId{2}, Slot::FirstProcess};
  CHECK_THAT(store.add(other, changed, noon).value(), Catch::Contains("is dropped"));
  CHECK(store.list(noon).at(0).value == 5);
  store.on_death(worker, noon);
  store.add(other, changed, noon);
  REQUIRE(store.list(noon).size() == 1);
  CHECK(store.list(noon)[0].value == 1);
}

TEST_CASE("CPU use is right again after a process has taken its time out of the total") {
  ProcessMeter meter;
  CHECK(meter.measure(worker, {.cpu = 1h}, noon, noon + 1h).cpu_percent == 100);
  CHECK(meter.measure(worker, {.cpu = 1s}, noon, noon + 1h + 2s).cpu_percent == 0);
  const Usage usage = meter.measure(worker, {.cpu = 2s}, noon, noon + 1h + 4s);
  CHECK(usage.cpu_percent == 50);
  CHECK(usage.cpu_seconds == 3601);
}

}  // namespace
}  // namespace troupe::detail::monitoring_logic
