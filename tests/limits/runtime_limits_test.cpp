// Groups, topics, metrics, logs and deadlocks past the limits in docs/limits.md.

#include <troupe/actors/cluster.hpp>
#include <troupe/actors/cluster_state.hpp>
#include <troupe/actors/monitoring.hpp>
#include <troupe/gpu/device_array.hpp>
#include <troupe/runtime/actor_group.hpp>
#include <troupe/runtime/metrics.hpp>
#include <troupe/runtime/topic.hpp>

#include "api_code.hpp"
#include "caller/object.hpp"
#include "cap.hpp"
#include "support/cluster.hpp"
#include "support/scratch_folder.hpp"

#include <catch2/catch.hpp>

#include <cstdio>
#include <mutex>
#include <numeric>

namespace troupe::testing {
namespace {

using Catch::Contains;

struct Laden : std::runtime_error {
  using std::runtime_error::runtime_error;
  std::string load;
};

void throw_laden(std::size_t bytes) {
  Laden error{"it is laden"};
  error.load.resize(bytes);
  throw error;  // NOLINT(*-throw-by-value-catch-by-reference): its member is set first.
}

struct Printer {
  void print(const std::string& line, int times) const {
    for (; times > 0; --times) std::puts(line.c_str());
    std::fflush(stdout);
  }
};

/// Its two waits are for calls that are queued behind them.
struct SelfCaller {
  [[nodiscard]] int ping() const { return 1; }
  void wait_through_tasks(Context& context, std::size_t tasks) const;
  void wait_for_pings(Context& context, std::size_t count) const {
    const Actor<SelfCaller> self = context.self<SelfCaller>();
    std::vector<Future<int>> pings;
    pings.reserve(count);
    while (pings.size() < count) pings.push_back(self.call<&SelfCaller::ping>());
    std::ignore = wait(pings, count);
  }
};

int relay_ping(Context& context, const Actor<SelfCaller>& actor, std::size_t tasks) {
  return tasks > 1 ? context.call<relay_ping>(actor, tasks - 1).get() : actor.call<&SelfCaller::ping>().get();
}

void SelfCaller::wait_through_tasks(Context& context, std::size_t tasks) const {
  context.call<relay_ping>(context.self<SelfCaller>(), tasks).get();
}

/// Calls the method on a new actor, and waits for the report of a deadlock.
template <auto Method>
std::string deadlock_report_of(std::size_t argument) {
  std::mutex mutex;
  std::string report;
  const auto keep = [&](const LogRecord& record) {
    const std::lock_guard lock{mutex};
    if (record.text.starts_with("deadlock")) report = record.text;
  };
  const auto kept = [&] {
    const std::lock_guard lock{mutex};
    return report;
  };
  const Runtime runtime = start_cluster({.log = keep, .warn_after = std::chrono::milliseconds{100}});
  const auto actor = runtime.spawn<SelfCaller>();
  const auto stuck = actor.call<Method>(argument);
  REQUIRE(eventually([&] { return !kept().empty(); }));
  return kept();
}

Labels numbered_labels(std::size_t count) {
  Labels labels;
  while (labels.size() < count) labels.emplace("label" + std::to_string(labels.size()), "value");
  return labels;
}

std::vector<double> rising_bounds(std::size_t count) {
  std::vector<double> bounds(count);
  std::iota(bounds.begin(), bounds.end(), 0);
  return bounds;
}

/// A standalone cluster, since an embedded one keeps no logs.
struct LoggingCluster {
  /// Waits until the log of that detached actor ends with `line`.
  void print_last(const std::string& name, const std::string& line) const {
    printer(name).call<&Printer::print>(line, 1).get();
    REQUIRE(eventually([&] { return log_of(name).ends_with(line + "\n"); }));
  }

  [[nodiscard]] Actor<Printer> printer(const std::string& name) const {
    return runtime.get_or_spawn<Printer>({.name = name, .detached = true});
  }

  [[nodiscard]] std::string log_of(const std::string& name) const try {
    return actor_log(runtime, name);
  } catch (const NotFound&) {
    return "";
  }

  ScratchFolder folder;
  Runtime runtime = start_head(
      registered_code(),
      {.network = {.token = "t"}, .state_folder = folder / "head", .log = [](const LogRecord&) {}});
};

}  // namespace

void add_runtime_limits_code(Registry& code) {
  code.add<throw_laden>("throw_laden").add<relay_ping>("relay_ping");
  code.add_exception<Laden, &Laden::load>("Laden");
  code.add_actor<Printer>("Printer").add<&Printer::print>("print");
  code.add_actor<SelfCaller>("SelfCaller")
      .add<&SelfCaller::ping>("ping")
      .add<&SelfCaller::wait_through_tasks>("wait_through_tasks")
      .add<&SelfCaller::wait_for_pings>("wait_for_pings");
}

TEST_CASE("topics and metrics are accepted up to their limits and no further", "[limits]") {
  const Runtime runtime = start_cluster();
  const auto text = [](std::size_t bytes) { return std::string(bytes, 'x'); };
  const auto gauge = [&](const MetricOptions& options) { GaugeMetric{runtime, options}.set(1); };
  struct Case {
    std::string cause;
    std::size_t most;
    std::function<void(std::size_t)> attempt;
  };
  const std::vector<Case> cases{
      {"topic's name", 1024, [&](std::size_t n) { const Topic<int> topic{runtime, text(n)}; }},
      {"capacity", 1'000'000,
       [&](std::size_t n) { std::ignore = Topic<int>{runtime, "topic"}.subscribe({.capacity = n}); }},
      {"metric's name", 200, [&](std::size_t n) { gauge({.name = text(n)}); }},
      {"help", 1000, [&](std::size_t n) { gauge({.name = "a", .help = text(n)}); }},
      {"labels", 16, [&](std::size_t n) { gauge({.name = "b", .labels = numbered_labels(n)}); }},
      {"label's name", 200, [&](std::size_t n) { gauge({.name = "c", .labels = {{text(n), "value"}}}); }},
      {"value", 200, [&](std::size_t n) { gauge({.name = "d", .labels = {{"label", text(n)}}}); }},
      {"bounds", 100,
       [&](std::size_t n) { HistogramMetric{runtime, {.name = "e"}, rising_bounds(n)}.observe(1); }}};
  for (const Case& limit : cases) {
    CAPTURE(limit.cause);
    CHECK(refusal_of([&] { limit.attempt(limit.most); }) == "it was accepted");
    CHECK_THAT(refusal_of([&] { limit.attempt(limit.most + 1); }),
               Contains(limit.cause) && Contains(std::to_string(limit.most)));
  }
}

TEST_CASE("a group, a device array or an exception past its size is refused", "[limits]") {
  const Runtime runtime = start_cluster();
  CHECK_THAT(refusal_of([&] { std::ignore = spawn_group<Printer>(runtime, 1'000'001); }),
             Contains("group") && Contains("to 1000000"));
  CHECK_THAT(refusal_of([&] { const gpu::DeviceArray<char> array{runtime, {(std::int64_t{4} << 30U) + 1}}; }),
             Contains("DeviceArray") && Contains("4 GiB"));

  CHECK_THROWS_AS(runtime.call<throw_laden>(std::size_t{65'000}).get(), Laden);
  const Future<void> too_large = runtime.call<throw_laden>(std::size_t{65'537});
  CHECK_THROWS_AS(too_large.get(), TaskFailed);
  CHECK_THAT(refusal_of([&] { too_large.get(); }), Contains("it is laden") && Contains("64 KiB"));
}

TEST_CASE("one read has a lost device array rebuilt three times and no more", "[limits]") {
  // It stands for a producer whose array is lost each time, which would need a GPU.
  int rebuilds = -1;
  std::function<detail::View(const std::string&)> produce = [&](const std::string& /*why_lost*/) {
    ++rebuilds;
    return detail::View{.read_again = detail::ReadAgain::by(produce)};
  };
  const auto read = [&] {
    detail::View view = produce("");
    for (int loss = 0; loss < 10; ++loss) view = detail::read_again(view, ObjectLost{"the kernel failed"});
  };
  CHECK_THAT(refusal_of(read), Contains("the kernel failed") && Contains("three times"));
  CHECK(rebuilds == 3);
}

TEST_CASE("a subscriber's queue keeps the newest 64 MiB, whatever its capacity", "[limits][TOPIC-1]") {
  const Runtime runtime = start_cluster();
  const Topic<std::string> topic{runtime, "texts"};
  Subscription<std::string> subscriber = topic.subscribe({.capacity = 1'000'000});
  constexpr std::size_t message_bytes = 65'000;
  constexpr std::size_t fitting = (std::size_t{64} << 20U) / message_bytes;
  const auto publish = [&] {
    for (std::size_t index = 0; index < fitting + 25; ++index) {
      std::string message = std::to_string(index);
      message.resize(message_bytes, ' ');
      topic.publish(message);
    }
  };
  CHECK(refusal_of(publish, 128) == "it was accepted");
  CHECK_THAT(refusal_of([&] { subscriber.next(); }), Contains("25 messages were dropped"));
  CHECK(subscriber.next().value_or("").substr(0, 3) == "25 ");
}

TEST_CASE_METHOD(LoggingCluster, "an actor's log drops its older half", "[limits]") {
  print_last("talker", "first");
  printer("talker").call<&Printer::print>(std::string(1000, 'x'), 5000).get();
  print_last("talker", "last");
  const std::string log = log_of("talker");
  CHECK(log.find("first") == std::string::npos);
  CHECK(log.size() >= 1U << 20U);
  CHECK(log.size() < (2U << 20U) + (256U << 10U));  // Each half may end with one whole batch of lines.
}

TEST_CASE_METHOD(LoggingCluster, "the log that was written longest ago makes room for the 1,001st",
                 "[limits]") {
  print_last("oldest", "one");
  std::filesystem::path oldest;
  for (const auto& entry : std::filesystem::recursive_directory_iterator{folder / "head"}) {
    if (entry.path().filename().string().starts_with("oldest")) oldest = entry.path();
  }
  REQUIRE(!oldest.empty());
  // Copies stand for the logs of earlier actors, which would each need a process.
  for (int copy = 0; copy < 998; ++copy)
    copy_file(oldest, oldest.parent_path() / (std::to_string(copy) + ".log"));
  last_write_time(oldest, last_write_time(oldest) - std::chrono::hours{1});

  print_last("thousandth", "two");
  CHECK_THAT(log_of("oldest"), Contains("one"));
  print_last("newest", "three");
  CHECK(log_of("oldest").empty());
  CHECK_THAT(log_of("thousandth"), Contains("two"));
}

TEST_CASE_METHOD(LoggingCluster,
                 "the 100 oldest logs of actors that are not detached make room for the 1,001st",
                 "[limits]") {
  namespace fs = std::filesystem;
  const auto print_in_new_actor = [&](const std::string& line) {
    const Actor<Printer> actor = runtime.spawn<Printer>({.name = line});
    actor.call<&Printer::print>(line, 1).get();
    const std::vector<ActorInfo> actors = list_actors(runtime);
    const auto listed = std::ranges::find(actors, line, &ActorInfo::name);
    REQUIRE(listed != actors.end());
    REQUIRE(eventually([&] {
      try {
        return actor_log_by_id(runtime, listed->id).ends_with(line + "\n");
      } catch (const NotFound&) {
        return false;
      }
    }));
  };
  print_last("detached", "kept");
  print_in_new_actor("one");
  fs::path logs;
  for (const auto& entry : fs::recursive_directory_iterator{folder / "head"}) {
    if (entry.path().filename() == "by-id") logs = entry.path();
  }
  REQUIRE(!logs.empty());
  const auto count_logs = [&] { return std::distance(fs::directory_iterator{logs}, {}); };
  const auto earlier = [&](int age) { return logs / ("earlier" + std::to_string(age) + ".log"); };
  // Copies stand for the logs of earlier actors, which would each need a process.
  const fs::path first = *fs::directory_iterator{logs};
  for (int age = 1; age <= 998; ++age) {
    copy_file(first, earlier(age));
    last_write_time(earlier(age), last_write_time(first) - std::chrono::minutes{age});
  }

  print_in_new_actor("two");
  CHECK(count_logs() == 1000);
  print_in_new_actor("three");
  CHECK(count_logs() == 901);
  CHECK(exists(earlier(898)));
  CHECK(!exists(earlier(899)));
  CHECK_THAT(log_of("detached"), Contains("kept"));
}

TEST_CASE("the report of a long deadlock names 50 calls, and counts them all", "[limits]") {
  const std::string report = deadlock_report_of<&SelfCaller::wait_through_tasks>(53);
  CHECK_THAT(report, Contains("55 calls"));
  std::size_t named = 0;
  for (const std::string name : {"relay_ping", "SelfCaller."}) {
    for (std::size_t at = report.find(name); at != std::string::npos; at = report.find(name, at + 1)) ++named;
  }
  CHECK(named == 50);
}

TEST_CASE("a deadlock is found through the first futures of a wider wait", "[limits]") {
  CHECK_THAT(deadlock_report_of<&SelfCaller::wait_for_pings>(2000),
             Contains("SelfCaller.wait_for_pings") && Contains("SelfCaller.ping"));
}

}  // namespace troupe::testing
