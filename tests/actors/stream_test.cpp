#include <numeric>

#include "actors/harness.hpp"

namespace troupe::testing::streams {
namespace {

void count_to(Yield<int>& yield, int count, const std::string& made) {
  try {
    for (int i = 0; i < count; ++i) {
      yield(i);
      mark(made);
    }
  } catch (const Cancelled&) {
    mark(made + ".stopped");
  }
}

void crash_midway(Yield<int>& yield, const std::string& runs) {
  const int run = mark(runs);
  for (int i = 0; i < 100; ++i) {
    if (i == 30 * run && run < 3) die();
    yield(i);
  }
}

void fail_after_two(Context& /*context*/, Yield<std::string>& yield) {
  yield("a");
  yield("b");
  throw std::runtime_error{"dry"};
}

void large_items(Yield<std::vector<int>>& yield, int count) {
  for (int i = 0; i < count; ++i) yield(std::vector(100'000, i));
}

int sum_of_stream(Context& context, const std::string& made) {
  int sum = 0;
  for (const int item : context.call<count_to>({.stream_window = 2}, 100, made)) sum += item;
  return sum;
}

struct Speaker {
  void repeat(Yield<std::string>& yield, int times) const {
    for (int i = 0; i < times; ++i) yield(word);
  }
  std::string word = "hi";
};

const Registration registration{[](Registry& code) {
  code.add<count_to>("count_to").add<crash_midway>("crash_midway").add<fail_after_two>("fail_after_two");
  code.add<large_items>("large_items").add<sum_of_stream>("sum_of_stream");
  code.add_actor<Speaker>("Speaker").add<&Speaker::repeat>("repeat");
}};

TEST_CASE("a stream runs only a window ahead, and stops when its reader goes") {
  const ScratchFolder folder;
  const std::string made = folder / "made";
  const Runtime runtime = cluster_with({1});
  {
    Stream<int> stream = runtime.call<count_to>({.stream_window = 4}, 1000, made);
    REQUIRE(marked(made, 4));
    runtime.call<add_one>(1).get();  // Runs only once the producer has stopped to wait.
    CHECK(marks(made) == 4);
    for (int i = 0; i < 10; ++i) CHECK(stream.next() == i);
  }
  CHECK(marked(made + ".stopped"));
  CHECK(marks(made) <= 14);
}

TEST_CASE("a stream that is retried after a crash yields each item once") {
  const ScratchFolder folder;
  const Runtime runtime = cluster_with({1, 1});
  std::vector<int> items;
  for (const int item : runtime.call<crash_midway>({.node = GENERATE(NodeId{1}, NodeId{2})}, folder / "runs"))
    items.push_back(item);
  std::vector<int> expected(100);
  std::iota(expected.begin(), expected.end(), 0);
  CHECK(items == expected);
  CHECK(marks(folder / "runs") == 3);
}

TEST_CASE("streams come from methods, go to tasks, and end with their error") {
  const ScratchFolder folder;
  const Runtime runtime = cluster_with({1});
  Stream<std::string> words = runtime.spawn<Speaker>().call<&Speaker::repeat>(2);
  CHECK(words.next() == "hi");
  CHECK(words.next() == "hi");
  CHECK(words.next() == std::nullopt);
  CHECK(runtime.call<sum_of_stream>(folder / "made").get() == 4950);

  Stream<std::string> failing = runtime.call<fail_after_two>();
  CHECK(failing.next() == "a");
  CHECK(failing.next() == "b");
  CHECK_THAT(message_of<TaskFailed>([&] { failing.next(); }), Contains("dry"));
}

TEST_CASE("more streams than CPUs all make progress") {
  const ScratchFolder folder;
  const Runtime runtime = cluster_with({1});
  const CallOptions options =
      GENERATE(CallOptions{}, CallOptions{.spread = true}, CallOptions{.max_calls = 1});
  std::vector<Stream<int>> streams;
  streams.reserve(3);
  for (int i = 0; i < 3; ++i) streams.push_back(runtime.call<count_to>(options, 100, folder / "made"));
  for (Stream<int>& stream : streams) CHECK(stream.next(30s) == 0);
}

TEST_CASE("a large item that is lost with its node is made again") {
  Runtime runtime = cluster_with({0, 1});
  Stream<std::vector<int>> stream = runtime.call<large_items>(3);
  std::vector<Future<std::vector<int>>> items;
  while (const auto item = stream.next_future()) items.push_back(*item);
  REQUIRE(items.size() == 3);
  runtime.add_node({.cpus = 1});
  kill_node(runtime, NodeId{2});
  CHECK((items[1].get() == std::vector(100'000, 1)));
  CHECK(items[1].location()->node == NodeId{3});
}

}  // namespace
}  // namespace troupe::testing::streams
