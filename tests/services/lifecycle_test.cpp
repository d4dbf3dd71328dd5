// What an actor knows of itself, its timers and hooks, and its moves.

#include <troupe/actors/cluster.hpp>
#include <troupe/actors/cluster_state.hpp>

#include <unistd.h>

#include <iostream>

#include "actors/harness.hpp"

namespace troupe::testing::lifecycle {
namespace {

struct Ticker {
  Ticker(Context& context, std::string marks) : marks_{std::move(marks)}, restart_{context.last_restart()} {}

  void started() const { mark(marks_ + ".start"); }
  void stopping(Context& context) const {
    context.sleep(10ms);
    mark(marks_ + ".stop");
  }

  void tick(Context& context, int amount) {
    if (std::exchange(is_ticking_, true)) die();
    context.sleep(2ms);
    is_ticking_ = false;
    ticks_ += amount;
    if (ticks_ >= 5) timer_.cancel();
  }
  void start_ticking(Context& context) { timer_ = context.every<&Ticker::tick>(1ms, 1); }
  void tick_once(Context& context, int amount) const { context.after<&Ticker::tick>(1ms, amount); }
  /// The timer comes due, and its call is queued behind this one.
  void cancel_when_due(Context& context) const {
    const Timer timer = context.after<&Ticker::tick>(0ms, 1000);
    context.sleep(20ms);
    timer.cancel();
  }
  void fail() const { throw std::runtime_error{"the timer's own fault"}; }
  void start_failing(Context& context) const { context.every<&Ticker::fail>(1ms); }
  [[nodiscard]] int ticks() const { return ticks_; }

  Actor<Ticker> handle(Context& context) const { return context.self<Ticker>(); }
  [[nodiscard]] std::optional<Restart> restart() const { return restart_; }
  NodeId node(Context& context) const { return context.node(); }
  void crash() const { die(); }
  void say(Context& context, const std::string& text) const {
    std::cout << text << '\n' << std::flush;
    context.warn("warned: " + text);
  }

 private:
  std::string marks_;
  std::optional<Restart> restart_;
  Timer timer_;
  int ticks_ = 0;
  bool is_ticking_ = false;
};

void ask_for_self(Context& context) { std::ignore = context.self<Ticker>(); }

const Registration registration{[](Registry& code) {
  code.add<ask_for_self>("ask_for_self");
  code.add_actor<Ticker, std::string>("Ticker")
      .on_start<&Ticker::started>()
      .on_stop<&Ticker::stopping>()
      .add<&Ticker::tick>("tick")
      .add<&Ticker::start_ticking>("start_ticking")
      .add<&Ticker::tick_once>("tick_once")
      .add<&Ticker::cancel_when_due>("cancel_when_due")
      .add<&Ticker::fail>("fail")
      .add<&Ticker::start_failing>("start_failing")
      .add<&Ticker::ticks>("ticks")
      .add<&Ticker::handle>("handle")
      .add<&Ticker::restart>("restart")
      .add<&Ticker::node>("node")
      .add<&Ticker::crash>("crash")
      .add<&Ticker::say>("say");
}};

struct WithMarks {
  ScratchFolder folder;
  std::string marks_path = folder / "ticker";
  CapturedLog log;

  [[nodiscard]] int stops() const { return marks(marks_path + ".stop"); }
  HeadOptions head() {
    return {.network = {.token = "t"}, .state_folder = folder / "head", .log = log.sink()};
  }
};

TEST_CASE_METHOD(WithMarks, "timers run as ordinary calls, until they are cancelled") {
  const Runtime runtime = cluster_with({1}, {.log = log.sink(), .worker_threads = GENERATE(false, true)});
  const auto ticker = runtime.spawn<Ticker>(marks_path);
  ticker.call<&Ticker::start_ticking>();
  REQUIRE(eventually([&] { return ticker.call<&Ticker::ticks>().get() == 5; }));
  ticker.call<&Ticker::cancel_when_due>().get();
  ticker.call<&Ticker::tick_once>(10);
  CHECK(eventually([&] { return ticker.call<&Ticker::ticks>().get() == 15; }));
  ticker.call<&Ticker::start_failing>();
  CHECK_THAT(log.await("the timer's own fault").text, Contains("Ticker.fail"));
  CHECK(ticker.call<&Ticker::ticks>().get() == 15);
}

TEST_CASE_METHOD(WithMarks, "an actor's own handle keeps it alive like any other") {
  const Runtime runtime = cluster_with({1});
  auto ticker = runtime.spawn<Ticker>({.shared_worker = GENERATE(false, true)}, marks_path);
  const Future<std::string> death = ticker.death();
  ticker = ticker.call<&Ticker::handle>().get();
  CHECK(ticker.call<&Ticker::ticks>().get() == 0);
  CHECK(stops() == 0);
  ticker = {};
  CHECK_THAT(death.get(), Contains("last handle"));
  CHECK(marked(marks_path + ".stop"));
  CHECK_THAT(message_of<InvalidArgument>([&] { runtime.call<ask_for_self>().get(); }),
             Contains("only for an actor's"));
}

TEST_CASE_METHOD(
    WithMarks,
    "an actor and its watchers learn of each restart, and the listing keeps the cause of its death") {
  const Runtime runtime = cluster_with({1});
  const auto ticker = runtime.spawn<Ticker>({.name = "t", .detached = true, .restarts = 2}, marks_path);
  CHECK_FALSE(ticker.call<&Ticker::restart>().get());
  for (const std::uint32_t count : {1U, 2U}) {
    const Future<Restart> watched = ticker.next_restart(count - 1);
    CHECK_FALSE(watched.ready());
    ticker.call<&Ticker::crash>();
    CHECK(watched.get().count == count);
    CHECK_THAT(watched.get().cause, Contains("SIGKILL"));
    CHECK(ticker.call<&Ticker::restart>().get().value().count == count);
  }
  CHECK(ticker.next_restart().get().count == 2);
  CHECK(marks(marks_path + ".start") == 3);
  ticker.call<&Ticker::crash>();
  CHECK_THROWS_AS(ticker.next_restart(2).get(), ActorDied);
  CHECK(list_actors(runtime).empty());
  const ActorInfo dead = list_dead_actors(runtime).at(0);
  CHECK(dead.name == "t");
  CHECK_THAT(dead.cause, Contains("died after 2 restarts"));
  CHECK(stops() == 0);
}

TEST_CASE_METHOD(WithMarks,
                 "the stop hook runs at the end of a program and of a cluster, but not at a kill") {
  {
    const Runtime runtime = cluster_with({1});
    const auto killed = runtime.spawn<Ticker>(marks_path);
    killed.call<&Ticker::ticks>().get();
    killed.kill();
    runtime.spawn<Ticker>({.name = "named"}, marks_path).call<&Ticker::start_ticking>().get();
    runtime.spawn<Ticker>({.name = "detached", .detached = true}, marks_path).call<&Ticker::ticks>().get();
  }
  CHECK(stops() == 2);
}

TEST_CASE_METHOD(WithMarks, "a drain moves a restartable actor, and loses no call and no restart",
                 "[ACTOR-4]") {
  Runtime runtime =
      cluster_with({1, 1}, {.node_options = {{}, {.labels = {{"disk", "a"}}}}, .log = log.sink()});
  const auto ticker = runtime.spawn<Ticker>({.labels = {{"disk", "a"}}, .restarts = 1}, marks_path);
  CHECK(ticker.call<&Ticker::node>().get() == NodeId{2});
  drain_node(runtime, NodeId{2});
  log.await("waits for a node to join");
  CHECK(ticker.call<&Ticker::node>().get() == NodeId{2});

  runtime.add_node({.labels = {{"disk", "a"}}});
  std::vector<Future<NodeId>> calls;
  do {
    for (int i = 0; i < 100; ++i) calls.push_back(ticker.call<&Ticker::node>());
  } while (calls[calls.size() - 100].get() == NodeId{2});
  CHECK(std::ranges::is_sorted(get_all(calls)));
  CHECK(stops() == 1);
  CHECK_THAT(ticker.call<&Ticker::restart>().get().value().cause, Contains("moved from node 2"));
  CHECK(eventually([&] { return !runtime.nodes().at(1).alive; }));
  CHECK_THROWS_AS(ticker.call<&Ticker::crash>().get(), ActorDied);
  CHECK(ticker.call<&Ticker::node>().get() == NodeId{3});
}

TEST_CASE_METHOD(WithMarks, "a detached actor's log outlives its program, its restarts and its cluster") {
  {
    const Runtime runtime = start_head(registered_code(), head());
    start(registered_code(), {.address = runtime.address(), .log = log.sink(), .token = "t"})
        .spawn<Ticker>({.name = "a/../b", .detached = true, .restarts = 1}, marks_path)
        .call<&Ticker::say>("first")
        .get();
    const auto ticker = runtime.find_actor<Ticker>("a/../b").value();
    ticker.call<&Ticker::crash>();
    ticker.next_restart().get();
    for (int i = 0; i < 50; ++i) ticker.call<&Ticker::say>(std::string(30'000, 'x'));
    ticker.call<&Ticker::say>("last").get();
    REQUIRE(eventually([&] { return actor_log(runtime, "a/../b").find(") last\n") != std::string::npos; }));
    CHECK(actor_log(runtime, "a/../b").size() < 3U << 20U);
    CHECK_THROWS_AS(actor_log(runtime, "another"), NotFound);
  }
  const Runtime runtime = start_head(registered_code(), head());
  CHECK(actor_log(runtime, "a/../b").find("(troupe) warned: last\n") != std::string::npos);
  CHECK(runtime.find_actor<Ticker>("a/../b").value().call<&Ticker::restart>().get().value().cause ==
        "the cluster was restarted");
}

}  // namespace
}  // namespace troupe::testing::lifecycle
