#include "actors/harness.hpp"
#include "worker/wait_graph.hpp"

namespace troupe::testing::deadlocks {
namespace {

enum class Way : std::uint8_t { Get, Coroutine, Task, Continuation, Argument };

struct Peer {
  [[nodiscard]] int ping() const { return 1; }
  int ask(Context& context, const Actor<Peer>& other, Way way, const std::string& gate) const;
  Async<int> await_ping(Actor<Peer> other) const { co_return co_await other.call<&Peer::ping>(); }
  int nap(Context& context, Duration time) const {
    context.sleep(time);
    return 1;
  }
  void count(Yield<int>& yield) const {
    while (true) yield(1);
  }
  int await_nap(const Actor<Peer>& other, Duration time) const { return other.call<&Peer::nap>(time).get(); }
};

int ping_from_task(const Actor<Peer>& peer) { return peer.call<&Peer::ping>().get(); }

int Peer::ask(Context& context, const Actor<Peer>& other, Way way, const std::string& gate) const {
  mark(gate);
  marked(gate, 2);
  switch (way) {
    case Way::Coroutine:
      return await_ping(other).get();
    case Way::Task:
      return context.call<ping_from_task>(other).get();
    case Way::Continuation:
      return other.call<&Peer::ping>().then([](int value) { return value; }).get();
    case Way::Argument:
      return context.call<add_one>(other.call<&Peer::ping>()).get();
    default:
      return other.call<&Peer::ping>().get();
  }
}

struct Eager {
  explicit Eager(Context& context) { context.self<Eager>().call<&Eager::ping>().get(); }
  void ping() const {}
};

struct Barrier {
  explicit Barrier(Context& context) : opened{context} {}
  void wait() const { opened.future().get(); }
  void open() const { opened.set_value(); }
  Promise<void> opened;
};

const Registration registration{[](Registry& code) {
  code.add<ping_from_task>("ping_from_task");
  code.add_actor<Peer>("Peer")
      .add<&Peer::ping>("ping")
      .add<&Peer::ask>("ask")
      .add<&Peer::nap>("nap")
      .add<&Peer::count>("count")
      .add<&Peer::await_nap>("await_nap");
  code.add_actor<Eager>("Eager").add<&Eager::ping>("ping");
  code.add_actor<Barrier>("Barrier").add<&Barrier::wait>("wait").add<&Barrier::open>("open");
}};

std::size_t deadlocks_in(CapturedLog& log) {
  return std::ranges::count_if(log.records(),
                               [](const LogRecord& record) { return record.text.starts_with("deadlock"); });
}

TEST_CASE("a cycle of waits between two actors is named call by call, once") {
  const ScratchFolder folder;
  CapturedLog log;
  const Way way = GENERATE(Way::Get, Way::Coroutine, Way::Task, Way::Continuation, Way::Argument);
  const Runtime runtime = cluster_with({2, 2}, {.log = log.sink(), .warn_after = 150ms});
  const auto left = runtime.spawn<Peer>({.name = "left", .node = NodeId{1}});
  const auto right = runtime.spawn<Peer>({.name = "right", .node = NodeId{2}});
  const Future<int> stuck = left.call<&Peer::ask>(right, way, (folder / "gate").string());
  right.call<&Peer::ask>(left, Way::Get, (folder / "gate").string());
  const std::string text = log.await("deadlock").text;
  CHECK_THAT(text,
             Contains("Peer.ping on actor 'right', which is queued behind Peer.ask on actor 'right'") &&
                 Contains("Peer.ping on actor 'left', which is queued behind Peer.ask on actor 'left'"));
  if (way == Way::Task) CHECK_THAT(text, Contains("waits for ping_from_task"));
  CHECK_THROWS_AS(stuck.get(300ms), Timeout);
  CHECK(deadlocks_in(log) == 1);
}

TEST_CASE("a constructor that waits for its own actor is a deadlock") {
  CapturedLog log;
  const Runtime runtime = cluster_with({1}, {.log = log.sink(), .warn_after = 150ms});
  const auto eager = runtime.spawn<Eager>();
  CHECK_THAT(log.await("deadlock").text,
             Contains("the constructor of Eager") && Contains("waits for Eager.ping"));
}

TEST_CASE("a call behind a stream that nobody reads is named") {
  CapturedLog log;
  const Runtime runtime = cluster_with({1}, {.log = log.sink(), .warn_after = 50ms});
  const auto peer = runtime.spawn<Peer>({.name = "peer"});
  std::optional<Stream<int>> unread = peer.call<&Peer::count>();
  const Future<int> behind = peer.call<&Peer::ping>();
  log.await("Peer.ping on actor 'peer' is queued behind Peer.count");
  unread.reset();
  CHECK(behind.get() == 1);
}

TEST_CASE("a long wait is no deadlock, and neither is a cycle with room to spare", "[DEADLOCK-1]") {
  const ScratchFolder folder;
  CapturedLog log;
  const Runtime runtime = cluster_with({1}, {.log = log.sink(), .warn_after = 60ms});
  const auto left = runtime.spawn<Peer>({.concurrency = 2});
  const auto right = runtime.spawn<Peer>();
  left.call<&Peer::nap>(500ms);
  const std::string gate = folder / "gate";
  CHECK(get_all(std::vector{left.call<&Peer::ask>(right, Way::Get, gate),
                            right.call<&Peer::ask>(left, Way::Get, gate),
                            right.call<&Peer::await_nap>(left, 300ms)}) == std::vector{1, 1, 1});
  CHECK(deadlocks_in(log) == 0);
}

TEST_CASE("more than 4,096 waiting calls from one caller do not hold back the call that frees them") {
  const Runtime runtime = cluster_with({1});
  const auto barrier = runtime.spawn<Barrier>({.concurrency = 5000});
  std::vector<Future<void>> waiters(4500);
  for (Future<void>& waiter : waiters) waiter = barrier.call<&Barrier::wait>();
  barrier.call<&Barrier::open>();
  CHECK(wait(waiters, waiters.size(), 120s).pending.empty());
}

TEST_CASE("a wait for some of several futures is stuck only if too few can end") {
  using namespace detail;
  const auto future = [](std::uint64_t serial) { return WaitTarget::future({{}, serial}); };
  const std::uint32_t needed = GENERATE(1, 2);
  WaitGraph graph;
  graph[future(1)] = {future(1), {{needed, {future(2), future(3)}}}};
  graph[future(2)] = {future(2), {{1, {future(1)}}}};
  graph[future(3)] = {future(3), {{1, {future(4)}}}};
  CHECK(cycle_through(future(1), graph, stuck_in(graph)).size() == (needed == 2 ? 2 : 0));
}

}  // namespace
}  // namespace troupe::testing::deadlocks
