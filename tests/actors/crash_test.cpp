#include <iostream>

#include "actors/harness.hpp"

namespace troupe::testing::crashes {
namespace {

[[gnu::noinline]] void deep_in_the_fault() {
  raise(SIGSEGV);
  std::cout << "not reached\n";
}

int segfault(const std::string& runs) {
  mark(runs);
  std::cout << "about to fall over\n";
  deep_in_the_fault();
  return 0;
}

/// Not `exit`: LeakSanitizer would run, and from a fiber it cannot see what the thread's own stack holds.
int leave() { std::_Exit(3); }

int crash_until(const std::string& runs, int successful_run) {
  if (mark(runs) < successful_run) die();
  return successful_run;
}

int count_run(const std::string& runs) { return mark(runs); }

std::string survive_child(Context& context, const std::string& runs) {
  try {
    return std::to_string(context.call<segfault>({.retries = 1}, runs).get());
  } catch (const WorkerDied& error) {
    return error.what();
  }
}

int outlive_careful_children(Context& context, const std::string& path) {
  const std::vector children{context.call<crash_until>({.retries = 0}, path + ".child", 9),
                             context.call<hold>({.time_limit = 50ms}, path + ".gate")};
  wait(children, 2);
  return mark(path);
}

std::string bulky_run(const std::string& runs) {
  mark(runs);
  return std::string(60'000, 'x');
}

void spin_until_cancelled(Context& context, const std::string& path) {
  mark(path + ".entered");
  if (eventually([&] { return context.cancelled(); })) mark(path + ".stopped");
}

void wait_for_spinner(Context& context, const std::string& path) {
  context.call<spin_until_cancelled>(path).get();
}

const Registration registration{[](Registry& code) {
  code.add<segfault>("segfault")
      .add<leave>("leave")
      .add<crash_until>("crash_until")
      .add<count_run>("count_run");
  code.add<survive_child>("survive_child").add<spin_until_cancelled>("spin_until_cancelled");
  code.add<wait_for_spinner>("wait_for_spinner").add<bulky_run>("bulky_run");
  code.add<outlive_careful_children>("outlive_careful_children");
}};

TEST_CASE("a crash is reported in full, and the tasks behind it succeed", "[TASK-1][TASK-2]") {
  const ScratchFolder folder;
  const Runtime runtime = cluster_with({1, 1});
  const NodeId node = GENERATE(NodeId{1}, NodeId{2});
  for (int i = 0; i < 100; ++i)
    runtime.call<add_one>({.node = node, .retries = 0}, i).get();  // Widens the pipeline.
  const int pid = runtime.call<own_pid>({.node = node, .retries = 0}).get();

  const Future<int> crash = runtime.call<segfault>({.node = node, .retries = 0}, folder / "crash");
  const Future<int> exit = runtime.call<leave>({.node = node, .retries = 1});
  std::vector<Future<int>> behind;
  behind.reserve(50);
  for (int i = 0; i < 50; ++i)
    behind.push_back(runtime.call<count_run>({.node = node, .retries = 0}, folder / std::to_string(i)));

  const std::string report = message_of<WorkerDied>([&] { crash.get(); });
  CHECK_THAT(report, Catch::StartsWith("segfault lost its worker") && Contains("signal 11 (SIGSEGV)"));
  CHECK_THAT(report, Contains("pid " + std::to_string(pid) + " on node " + to_string(node)));
  CHECK_THAT(report,
             Contains("deep_in_the_fault") && Contains("crash_test.cpp:") && Contains("about to fall over"));
  CHECK_THAT(message_of<WorkerDied>([&] { exit.get(); }),
             Contains("leave lost its worker 2 times") && Contains("status 3"));
  CHECK_THAT(report, !Contains("run_callee"));
  CHECK(get_all(behind) == std::vector(50, 1));
  CHECK(marks(folder / "crash") == 1);
}

TEST_CASE("a task is retried as often as it asks", "[TASK-1]") {
  const ScratchFolder folder;
  const Runtime runtime = cluster_with({1});
  CHECK(runtime.call<crash_until>(folder / "a", 4).get() == 4);
  CHECK_THROWS_AS(runtime.call<crash_until>(folder / "b", 5).get(), WorkerDied);
  CHECK(marks(folder / "b") == 4);
  CHECK(runtime.call<crash_until>({.retries = 5}, folder / "c", 6).get() == 6);
}

TEST_CASE("a parent hears of its child's crash, although they shared a worker", "[TASK-1]") {
  const ScratchFolder folder;
  const Runtime runtime = cluster_with({1});
  CHECK_THAT(runtime.call<survive_child>({.retries = 1}, folder / "runs").get(),
             Contains("segfault lost its worker 2 times"));
}

TEST_CASE("a child with no retries or a time limit does not take its parent with it", "[TASK-2]") {
  const ScratchFolder folder;
  const Runtime runtime = cluster_with({1});
  CHECK(runtime.call<outlive_careful_children>(folder / "parent").get() == 1);
  CHECK(marks(folder / "parent.child") == 1);
}

TEST_CASE("a task with no retries runs once, although its answer was stuck behind others", "[TASK-2]") {
  const ScratchFolder folder;
  const Runtime runtime = cluster_with({1});
  for (int trial = 0; trial < 5; ++trial) {
    for (int i = 0; i < 30; ++i) runtime.call<add_one>({.retries = 0}, i).get();
    const auto runs = [&](int i) { return (folder / std::to_string((10 * trial) + i)).string(); };
    std::vector<Future<std::string>> bulky(8);
    for (int i = 0; Future<std::string> & future : bulky)
      future = runtime.call<bulky_run>({.retries = 0}, runs(i++));
    const Future<int> crash = runtime.call<crash_until>({.retries = 0}, runs(9), 9);
    REQUIRE(marked(runs(9)));
    wait(bulky, bulky.size());
    CHECK_THROWS_AS(crash.get(), WorkerDied);
    for (int i = 0; i < 8; ++i) CHECK(marks(runs(i)) == 1);
  }
}

TEST_CASE("cancelling a task whose inputs are not ready takes effect at once") {
  const ScratchFolder folder;
  const Runtime runtime = cluster_with({1});
  const Future<int> input = runtime.call<hold>(folder / "gate");
  const Future<int> blocked = runtime.call<add_one>(input);
  const Future<int> queued = runtime.call<count_run>(folder / "runs");
  const Future<int> dependent = runtime.call<add_one>(blocked);
  REQUIRE(marked(folder / "gate.entered"));
  blocked.cancel();
  queued.cancel();
  CHECK(message_of<Cancelled>([&] { blocked.get(0s); }) == "add_one was cancelled");
  CHECK_THROWS_AS(dependent.get(0s), Cancelled);
  mark(folder / "gate");
  const int pid = input.get();
  input.cancel();
  CHECK(input.get() == pid);
  runtime.call<add_one>(1).get();
  CHECK(marks(folder / "runs") == 0);
}

TEST_CASE("a cooperative cancel reaches a task and its children, and spares the worker") {
  const ScratchFolder folder;
  const Runtime runtime = cluster_with({1});
  const int pid = runtime.call<own_pid>().get();
  const Future<void> parent = runtime.call<wait_for_spinner>(folder / "spin");
  REQUIRE(marked(folder / "spin.entered"));
  parent.cancel();
  CHECK_THROWS_AS(parent.get(), Cancelled);
  CHECK(marked(folder / "spin.stopped"));
  CHECK(runtime.call<own_pid>().get() == pid);
}

TEST_CASE("a forced cancel or a time limit ends the worker, with no retry") {
  const ScratchFolder folder;
  const Runtime runtime = cluster_with({1});
  const int pid = runtime.call<own_pid>().get();
  Future<int> stuck;
  SECTION("cancel") {
    stuck = runtime.call<hold>(folder / "gate");
    REQUIRE(marked(folder / "gate.entered"));
    stuck.cancel(Cancel::Force);
    CHECK_THROWS_AS(stuck.get(), Cancelled);
  }
  SECTION("time limit") {
    stuck = runtime.call<hold>({.time_limit = 200ms}, folder / "gate");
    CHECK(message_of<Timeout>([&] { stuck.get(); }) == "hold ran past its time limit of 0.2 s");
  }
  CHECK(runtime.call<own_pid>({.retries = 0}).get() != pid);
  CHECK(marks(folder / "gate.entered") <= 1);
}

TEST_CASE("the tasks of a killed node run again elsewhere, unless they may run only once", "[TASK-2]") {
  const ScratchFolder folder;
  Runtime runtime = cluster_with({0, 2});
  const Future<int> again = runtime.call<hold>(folder / "again");
  const Future<int> once = runtime.call<hold>({.retries = 0}, folder / "once");
  REQUIRE((marked(folder / "again.entered") && marked(folder / "once.entered")));
  const std::vector<int> doomed = descendants_of(runtime.nodes()[1].pid);
  runtime.add_node({.cpus = 1});
  kill_node(runtime, NodeId{2});
  CHECK_THAT(message_of<WorkerDied>([&] { once.get(); }), Contains("node 2 was lost"));
  CHECK(marked(folder / "again.entered", 2));
  mark(folder / "again");
  CHECK(again.get() > 0);
  CHECK(marks(folder / "once.entered") == 1);
  CHECK(eventually([&] { return std::ranges::none_of(doomed, is_running); }));
}

}  // namespace
}  // namespace troupe::testing::crashes
