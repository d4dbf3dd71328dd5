#include <unistd.h>

#include <atomic>
#include <map>
#include <numeric>
#include <set>
#include <thread>

#include "actors/harness.hpp"

namespace troupe::testing::tasks {
namespace {

struct Tree {
  std::string name;
  std::optional<double> weight;
  std::map<std::string, std::vector<float>> notes;
  std::vector<Tree> children;
  bool operator==(const Tree&) const = default;
  MSGPACK_DEFINE(name, weight, notes, children)
};

Tree echo(Tree tree) { return tree; }
std::string join(const std::string& left, long right) { return left + std::to_string(right); }
int fail_with(const std::string& text) { throw std::out_of_range{text}; }
int refuse() { throw NotFound{"no such thing"}; }
void unregistered() {}

int leaves(Context& context, int depth) {
  if (depth == 0) return 1;
  const Future<int> left = context.call<leaves>(depth - 1);
  const Future<int> right = context.call<leaves>(depth - 1);
  return left.get() + right.get();
}

int call_wider_child(Context& context) { return context.call<add_one>({.cpus = 2}, 1).get(); }

long global_sum = 0;
long sum_in_a_global(int count) {
  global_sum = 0;
  for (int i = 0; i < count; ++i) {
    global_sum += i;
    if (i % 16 == 0) std::this_thread::yield();
  }
  return global_sum;
}

/// Waits inside a catch block while other tasks on the same thread throw and catch.
std::string rethrow_after_waiting(Context& context, int depth) {
  try {
    try {
      throw std::runtime_error{std::to_string(depth)};
    } catch (...) {
      if (depth > 0)
        get_all(std::vector{context.call<rethrow_after_waiting>(depth - 1),
                            context.call<rethrow_after_waiting>(depth - 1)});
      throw;
    }
  } catch (const std::runtime_error& error) {
    if (error.what() != std::to_string(depth)) throw;
    return error.what();
  }
}

Async<int> add_two(Context& context, int value) {
  const int once = co_await context.call<add_one>(value);
  co_return co_await context.call<add_one>(once);
}

Async<int> add_four_here(Context& context, int value) {
  co_return co_await add_two(context, co_await add_two(context, value));
}

int continue_in_worker(Context& context) {
  return context.call<add_one>(1).then([](int value) { return value * 10; }).get();
}

bool times_out_waiting(Context& context, const std::string& gate) {
  const Future<int> child = context.call<hold>(gate);
  const bool timed_out = wait(std::vector{child}, 1, 200ms).ready.empty();
  mark(gate);
  return timed_out && child.get() > 0;
}

int inside_now = 0;
int count_inside(Context& context) {
  const int inside = ++inside_now;
  context.sleep(5ms);
  --inside_now;
  return inside;
}

bool view_survives(Context& context, std::string_view text) {
  for (int i = 0; i < 8; ++i) (void)context.put(std::string(400'000, 'z')).get();
  const auto crowd =
      std::vector{context.put(std::string(400'000, 'z')), context.put(std::string(400'000, 'z'))};
  return text == std::string(400'000, 'a');
}

std::string greeting;
int setups_run = 0;
std::string read_setup() { return greeting + std::to_string(setups_run); }

const Registration registration{[](Registry& code) {
  code.add<echo>("echo").add<join>("join").add<fail_with>("fail_with").add<refuse>("refuse");
  code.add<leaves>("leaves")
      .add<call_wider_child>("call_wider_child")
      .add<sum_in_a_global>("sum_in_a_global");
  code.add<rethrow_after_waiting>("rethrow_after_waiting").add<add_two>("add_two");
  code.add<continue_in_worker>("continue_in_worker").add<read_setup>("read_setup");
  code.add<times_out_waiting>("times_out_waiting")
      .add<count_inside>("count_inside")
      .add<view_survives>("view_survives");
  code.add_setup([](const Settings& settings) {
    ++setups_run;
    if (settings.contains("die once") && mark(settings.at("die once")) == 1) die();
    if (settings.contains("greeting")) greeting = settings.at("greeting");
    if (greeting == "bad") throw std::runtime_error{"the greeting is bad"};
  });
}};

TEST_CASE("tasks run in other processes, on containers, structs and futures") {
  const Runtime runtime = cluster_with({2});
  CHECK(runtime.call<own_pid>().get() != getpid());
  const Tree tree{"root", 1.5, {{"a", {1.F, 2.F}}}, {Tree{.name = std::string(100'000, 'x')}}};
  CHECK(runtime.call<echo>(runtime.call<echo>(tree)).get() == tree);
  CHECK(runtime.call<join>({.retries = 1}, "n", 7).get() == "n7");

  Future<int> value = runtime.put(0);
  for (int i = 0; i < 5000; ++i) value = runtime.call<add_one>(value);
  CHECK(value.get() == 5000);
}

TEST_CASE("calls reach another node over Unix sockets and over TCP") {
  const Runtime runtime = cluster_with({1, 1}, {.tcp = GENERATE(false, true)});
  CHECK(runtime.call<own_node>({.node = NodeId{2}}).get() == NodeId{2});
  std::vector<Future<int>> futures;
  std::vector<int> expected(3000);
  std::iota(expected.begin(), expected.end(), 1);
  futures.reserve(expected.size());
  for (const int value : expected) futures.push_back(runtime.call<add_one>({.node = NodeId{2}}, value - 1));
  CHECK(get_all(futures) == expected);
}

TEST_CASE("an exception reaches get with the task's name, and dependent tasks inherit it") {
  const Runtime runtime = cluster_with({1});
  Future<int> failed = runtime.call<fail_with>("too far");
  const Future<int> behind = runtime.call<add_one>(1);
  for (int i = 0; i < 50'000; ++i) failed = runtime.call<add_one>(failed);
  CHECK(message_of<TaskFailed>([&] { failed.get(); }) == "fail_with threw std::out_of_range: too far");
  CHECK(message_of<NotFound>([&] { runtime.call<refuse>().get(); }) == "refuse failed: no such thing");
  CHECK(behind.get() == 2);
}

TEST_CASE("bad calls are refused by name") {
  const Runtime runtime = cluster_with({1});
  CHECK_THAT(message_of<Unregistered>([&] { runtime.call<unregistered>(); }),
             Contains("unregistered is not registered"));
  const auto refusal = [&](const CallOptions& options) {
    return message_of<InvalidArgument>([&] { runtime.call<add_one>(options, 1); });
  };
  CHECK_THAT(refusal({.cpus = -1}), Contains("`cpus` is -1"));
  CHECK_THAT(refusal({.cpus = 0}), Contains("`cpus` is 0"));
  CHECK_THAT(refusal({.gpus = 1.5}), Contains("`gpus` is 1.5"));
  CHECK_THAT(refusal({.resources = {{"disk", std::nan("")}}}), Contains("`disk` is nan"));
  CHECK_THAT(refusal({.bundle = 0}), Contains("`group`"));
  CHECK_THAT(refusal({.retries = -1}), Contains("`retries` is -1"));
  CHECK_THAT(refusal({.time_limit = 0s}), Contains("`time_limit`"));
  CHECK_THAT(refusal({.stream_window = 4}), Contains("add_one does not yield"));
  CHECK_THROWS_AS(runtime.call<add_one>(Future<int>{}), InvalidArgument);

  Tree deep;
  for (int level = 0; level < 100; ++level) deep = {.children = {deep}};
  CHECK_THAT(message_of<LimitExceeded>([&] { runtime.call<echo>(deep).get(); }),
             Contains("echo") && Contains("128 levels"));
}

TEST_CASE("a registry refuses one name for two things") {
  Registry code;
  code.add<add_one>("one").add<add_one>("one");
  CHECK_THAT(message_of<AlreadyExists>([&] { code.add<own_pid>("one"); }),
             Contains("own_pid") && Contains("taken"));
  CHECK_THROWS_AS(code.add<add_one>("two"), AlreadyExists);
  CHECK_THAT(message_of<InvalidArgument>([&] { (void)start(code); }), Contains("serve_if_worker"));
}

TEST_CASE("recursion to depth 15 finishes on 2 CPUs with 2 workers") {
  const Runtime runtime = cluster_with({2});
  const Future<int> count = runtime.call<leaves>(15);
  std::size_t most_processes = 0;
  std::ptrdiff_t most_threads = 0;
  do {
    const std::vector<int> processes = descendants_of(getpid());
    most_processes = std::max(most_processes, processes.size());
    for (const int pid : processes) {
      std::error_code gone;
      const std::filesystem::directory_iterator threads{"/proc/" + std::to_string(pid) + "/task", gone};
      most_threads = std::max(most_threads, std::distance(begin(threads), end(threads)));
    }
  } while (wait(std::vector{count}, 1, 20ms).ready.empty());
  CHECK(count.get() == 1 << 15);
  CHECK(most_processes <= 4);  // The node, its head and its workers.
  CHECK(most_threads <= 16);
}

TEST_CASE("a waiting task gives up its CPU to a child that needs more") {
  const Runtime runtime = cluster_with({2});
  CHECK(get_all(std::vector{runtime.call<call_wider_child>(), runtime.call<call_wider_child>()}) ==
        std::vector{2, 2});
}

TEST_CASE("tasks that use unguarded globals give the results of a serial run") {
  const Runtime runtime = cluster_with({4});
  std::vector<Future<long>> futures;
  std::vector<long> serial;
  for (int count = 0; count < 300; ++count) {
    futures.push_back(runtime.call<sum_in_a_global>(count));
    serial.push_back(static_cast<long>(count) * (count - 1) / 2);
  }
  CHECK(get_all(futures) == serial);
  CHECK(runtime.call<rethrow_after_waiting>(5).get() == "5");
}

TEST_CASE("no task stays behind a long one while a worker is idle") {
  const ScratchFolder folder;
  const Runtime runtime = cluster_with({2});
  std::vector<Future<int>> quick;
  for (int i = 0; i < 2000; ++i) runtime.call<add_one>(i).get();  // Widens the pipeline.
  const Future<int> slow = runtime.call<hold>(folder / "gate");
  quick.reserve(200);
  for (int i = 0; i < 200; ++i) quick.push_back(runtime.call<add_one>(i));
  CHECK(wait(quick, quick.size(), 20s).pending.empty());
  CHECK_FALSE(slow.ready());
  mark(folder / "gate");
  slow.get();
}

TEST_CASE("wait and get keep to their timeouts") {
  const ScratchFolder folder;
  const Runtime runtime = cluster_with({2});
  const std::vector futures{runtime.call<hold>(folder / "gate"), runtime.call<add_one>(1),
                            runtime.call<fail_with>("x")};
  CHECK(wait(futures, 2).ready == std::vector{futures[1], futures[2]});
  CHECK(wait(futures, 3, 5ms).pending == std::vector{futures[0]});
  CHECK_THAT(message_of<Timeout>([&] { futures[0].get(5ms); }),
             Contains("hold gave no result within 0.005 s"));
  CHECK_THROWS_AS(wait(futures, 4), InvalidArgument);
  mark(folder / "gate");
  CHECK(wait(futures, 3, Duration::max()).pending.empty());
}

TEST_CASE("then and co_await continue in a driver and in a worker") {
  Runtime runtime = cluster_with({1});
  const Future<int> chained =
      runtime.call<add_one>(1).then([&](int value) { return runtime.call<add_one>(value).get(); });
  CHECK(runtime.call<add_one>(chained).get() == 4);
  bool ran = false;
  CHECK_THROWS_AS(runtime.call<refuse>().then([&](int /*value*/) { ran = true; }).get(), NotFound);
  CHECK_FALSE(ran);
  CHECK_THAT(message_of<TaskFailed>(
                 [&] { runtime.put(1).then([](int) -> int { throw std::logic_error{"oops"}; }).get(); }),
             Contains("oops"));
  CHECK(runtime.call<continue_in_worker>().get() == 20);
  CHECK(runtime.call<add_two>(5).get() == 7);
  CHECK(add_four_here(runtime, 5).get() == 9);
}

TEST_CASE("set-up runs once in each worker, with the driver's settings") {
  const Runtime runtime = cluster_with({1}, {.settings = {{"greeting", "hello"}}});
  CHECK(runtime.call<read_setup>().get() == "hello1");
  CHECK(runtime.call<read_setup>().get() == "hello1");
  const Runtime broken = cluster_with({1}, {.settings = {{"greeting", "bad"}}});
  CHECK_THAT(message_of<TaskFailed>([&] { broken.call<read_setup>().get(); }),
             Contains("set-up") && Contains("the greeting is bad"));
}

TEST_CASE("max_calls replaces the worker after that many calls") {
  const Runtime runtime = cluster_with({1});
  std::vector<Future<int>> futures;
  futures.reserve(6);
  for (int i = 0; i < 6; ++i) futures.push_back(runtime.call<own_pid>({.max_calls = 2}));
  std::map<int, int> calls_by_worker;
  for (const int pid : get_all(futures)) ++calls_by_worker[pid];
  CHECK(calls_by_worker.size() >= 3);
  for (const auto& entry : calls_by_worker) CHECK(entry.second <= 2);
  CHECK(eventually([&] { return !is_running(futures.front().get()); }));
}

TEST_CASE("a task's timeout is kept, although its child has no other CPU") {
  const ScratchFolder folder;
  CHECK(cluster_with({1}).call<times_out_waiting>(folder / "gate").get());
}

TEST_CASE("a waiting task keeps its custom resource") {
  const Runtime runtime = cluster_with({2}, {.node_options = {{.resources = {{"database", 1}}}}});
  std::vector<Future<int>> insides(10);
  for (Future<int>& inside : insides) inside = runtime.call<count_inside>({.resources = {{"database", 1}}});
  CHECK(get_all(insides) == std::vector(10, 1));
}

TEST_CASE("a string_view parameter stays valid for the whole call", "[STORE-2]") {
  const Runtime runtime = cluster_with({1}, {.node_options = {{.store_bytes = 1U << 20U}}});
  CHECK(runtime.call<view_survives>(std::string(400'000, 'a')).get());
}

TEST_CASE("a worker that dies as it starts is replaced") {
  const ScratchFolder folder;
  CHECK(cluster_with({1}, {.settings = {{"die once", folder / "starts"}}}).call<add_one>(1).get() == 2);
}

TEST_CASE("many threads call at once") {
  const Runtime runtime = cluster_with({2});
  std::atomic<int> right = 0;
  {
    std::vector<std::jthread> threads;
    threads.reserve(6);
    for (int thread = 0; thread < 6; ++thread) {
      threads.emplace_back([&] {
        for (int i = 0; i < 500; ++i) right += runtime.call<add_one>(runtime.put(i)).get() == i + 1 ? 1 : 0;
      });
    }
  }
  CHECK(right == 3000);
}

}  // namespace
}  // namespace troupe::testing::tasks
