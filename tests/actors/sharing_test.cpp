// Several programs on one busy cluster.

#include <troupe/actors/cluster_state.hpp>

#include "actors/harness.hpp"

namespace troupe::testing::sharing {
namespace {

/// Marks `starts`, and keeps its CPU until as many marks are in `ends`.
void run_in_turn(const std::string& starts, const std::string& ends, int turn) {
  mark(starts);
  marked(ends, turn);
}

int count_marks(const std::string& path) { return marks(path); }

int sum_of_children(Context& context, const std::string& gate, double gpus) {
  hold(gate);
  int sum = 0;
  for (int i = 0; i < 3; ++i) sum += context.call<add_one>({.cpus = 0.5, .gpus = gpus}, i).get();
  return sum;
}

struct MarkCounter {
  int count(const std::string& path) const { return marks(path); }
};

const Registration registration{[](Registry& code) {
  code.add<run_in_turn>("run_in_turn")
      .add<count_marks>("count_marks")
      .add<sum_of_children>("sum_of_children");
  code.add_actor<MarkCounter>("MarkCounter").add<&MarkCounter::count>("count");
}};

Runtime join(const Runtime& cluster) {
  return start(registered_code(), {.address = cluster.address(), .log = [](const LogRecord& /*record*/) {}});
}

bool is_pending(const Runtime& runtime, const std::string& what, Duration for_at_least = {}) {
  return eventually([&] {
    return std::ranges::any_of(list_allocations(runtime).pending, [&](const PendingInfo& request) {
      return request.what.find(what) != std::string::npos && request.waited >= for_at_least;
    });
  });
}

TEST_CASE("a large request gets the CPUs that another program's tasks give up one by one", "[PLACE-3]") {
  const ScratchFolder folder;
  const std::string starts = folder / "starts";
  const std::string ends = folder / "ends";
  const Runtime busy = cluster_with({2});
  const Runtime other = join(busy);
  std::vector<Future<void>> backlog;
  for (int turn = 1; turn <= 6; ++turn) backlog.push_back(busy.call<run_in_turn>(starts, ends, turn));
  REQUIRE(marked(starts, 2));
  {
    const std::string kind = GENERATE("count_marks", "MarkCounter", "placement group");
    CAPTURE(kind);
    Future<int> started;
    if (kind == "count_marks") {
      started = other.call<count_marks>({.cpus = 2}, starts);
    } else if (kind == "MarkCounter") {
      started = other.spawn<MarkCounter>({.cpus = 2}).call<&MarkCounter::count>(starts);
    } else {
      started = other.call<count_marks>({.group = other.reserve({{{.cpus = 1}, {.cpus = 1}}})}, starts);
    }
    REQUIRE(is_pending(other, kind, 600ms));
    mark(ends);
    REQUIRE(eventually([&] { return busy.nodes()[0].available.cpus == 1 || marks(starts) > 2; }));
    REQUIRE(marks(starts) == 2);
    mark(ends);
    CHECK(started.get() == 2);
  }
  while (mark(ends) < 6) {
  }
  get_all(backlog);
}

TEST_CASE("room that is held back does not stop the children of the task that it waits for", "[PLACE-4]") {
  const ScratchFolder folder;
  const Runtime busy = cluster_with({2}, {.node_options = {{.gpus = {{"GPU-a", "GPU-b"}}}}});
  const Runtime other = join(busy);
  const double gpus = GENERATE(0, 1);
  const Future<int> parent = busy.call<sum_of_children>({.gpus = gpus}, folder / "gate", gpus);
  REQUIRE(marked(folder / "gate.entered"));
  const auto actor = other.spawn<MarkCounter>({.cpus = 2, .gpus = 2 * gpus});
  REQUIRE(is_pending(other, "MarkCounter"));
  mark(folder / "gate");
  CHECK(parent.get(30s) == 6);
  CHECK(actor.call<&MarkCounter::count>(folder / "gate").get() == 1);
}

TEST_CASE("thousands of different requests give one warning, and another program goes ahead of them",
          "[PLACE-5][WARN-1]") {
  constexpr int count = 3000;
  const ScratchFolder folder;
  CapturedLog log;
  const Runtime busy = cluster_with({1}, {.log = log.sink(), .warn_after = 2s});
  const Runtime other = join(busy);
  const Future<int> blocker = busy.call<hold>(folder / "gate");
  REQUIRE(marked(folder / "gate.entered"));
  std::vector<Future<void>> backlog;
  for (std::uint64_t i = 1; i <= count; ++i)
    backlog.push_back(busy.call<run_in_turn>({.memory = i}, folder / "starts", folder / "ends", 0));
  CHECK_THAT(log.await("In all, 3000 requests").text, Contains("run_in_turn has waited"));
  CHECK(log.records().size() < 10);

  const Future<int> started = other.call<count_marks>(folder / "starts");
  REQUIRE(is_pending(other, "count_marks"));
  mark(folder / "gate");
  CHECK(started.get() == 0);
  get_all(backlog);
}

}  // namespace
}  // namespace troupe::testing::sharing
