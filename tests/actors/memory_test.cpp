// The memory monitor on real processes. No test holds more than a few hundred MiB.

#include <troupe/actors/cluster.hpp>

#include <unistd.h>

#include <cstring>
#include <list>

#include "actors/harness.hpp"
#include "system/posix.hpp"

namespace troupe::testing::memory {
namespace {

constexpr std::uint64_t mib = std::uint64_t{1} << 20U;

detail::Mapping touched(std::size_t mebibytes) {
  detail::Mapping pages{mebibytes * mib};
  std::memset(pages.data(), 1, pages.size());
  return pages;
}

int hold_memory(std::size_t mebibytes, const std::string& gate) {
  mark(gate + ".runs");
  const detail::Mapping pages = touched(mebibytes);
  return hold(gate);
}

/// Only its first run needs the memory.
int hold_memory_once(std::size_t mebibytes, const std::string& gate) {
  return marks(gate + ".runs") == 0 ? hold_memory(mebibytes, gate) : 0;
}

int hold_shared_memory(std::size_t mebibytes, const std::string& gate) {
  const detail::Mapping pages{detail::shared_memory("own", mebibytes * mib), mebibytes * mib,
                              detail::Access::ReadWrite};
  std::memset(pages.data(), 1, pages.size());
  return hold(gate);
}

/// Three children share `before` MiB with the worker, and then each takes `after` of its own.
int hold_in_children(std::size_t before, std::size_t after, const std::string& gate) {
  const detail::Mapping pages = touched(before);
  for (int child = 0; child < 3; ++child) {
    if (fork() != 0) continue;
    const detail::Mapping own = touched(after);
    while (true) pause();
  }
  return hold(gate);
}

int hold_block(const Array<char>& block, const std::string& gate) {
  for (std::size_t i = 0; i < block.size(); i += 4096) {
    if (block[i] != 1) throw InvalidData{"the block has changed"};
  }
  return hold(gate);
}

struct Hoarder {
  Hoarder(std::size_t mebibytes, const std::string& gate) {
    if (mebibytes > 0) hold_memory(mebibytes, gate);
  }
  int keep(std::size_t mebibytes) {
    kept.push_back(touched(mebibytes));
    return getpid();
  }
  int keep_and_hold(std::size_t mebibytes, const std::string& gate) {
    keep(mebibytes);
    return hold(gate);
  }
  std::list<detail::Mapping> kept;
};

const Registration registration{[](Registry& code) {
  code.add<hold_memory>("hold_memory").add<hold_memory_once>("hold_memory_once");
  code.add<hold_shared_memory>("hold_shared_memory").add<hold_in_children>("hold_in_children");
  code.add<hold_block>("hold_block");
  code.add_actor<Hoarder, std::size_t, std::string>("Hoarder")
      .add<&Hoarder::keep>("keep")
      .add<&Hoarder::keep_and_hold>("keep_and_hold");
}};

struct Scene {
  explicit Scene(std::optional<std::uint64_t> limit = std::nullopt)
      : runtime{cluster_with({4}, {.node_options = {{.memory_limit = limit}}})} {}

  [[nodiscard]] std::string gate(const char* name = "shut") const { return folder / name; }

  /// Returns once the monitor has looked at every worker since this was called.
  void await_monitor() const {
    const auto probe = runtime.call<hold_memory>({.retries = 0, .memory_limit = mib}, 4, gate("probe"));
    CHECK_THROWS_AS(probe.get(), OutOfMemory);
  }

  ScratchFolder folder;
  Runtime runtime;
};

// The sizes in these tests leave room for AddressSanitizer, with which an empty worker holds about 50 MiB.
TEST_CASE("a task past its node's memory limit is retried, and then fails with OutOfMemory", "[MEMORY-2]") {
  const Scene scene{300 * mib};
  const auto hoarder = scene.runtime.spawn<Hoarder>(0, "");
  const int pid = hoarder.call<&Hoarder::keep>(180).get();

  const auto hog = scene.runtime.call<hold_memory>({.retries = 2}, 150, scene.gate());
  CHECK_THAT(message_of<OutOfMemory>([&] { hog.get(); }),
             Contains("hold_memory lost its worker 3 times") && Contains("stopped by the memory monitor") &&
                 Contains("its memory limit is 300.0 MiB") && Contains("MiB task hold_memory (pid ") &&
                 Contains("MiB actor Hoarder (pid " + std::to_string(pid) + ")"));
  CHECK(marks(scene.gate() + ".runs") == 3);
  CHECK(scene.runtime.call<hold_memory_once>(150, scene.gate("once")).get() == 0);
  CHECK(hoarder.call<&Hoarder::keep>(1).get() == pid);
}

TEST_CASE("two tasks that fit only one at a time both finish") {
  const Scene scene{300 * mib};
  const auto first = scene.runtime.call<hold_memory>({.retries = 0}, 170, scene.gate("first"));
  REQUIRE(marked(scene.gate("first.entered")));
  scene.await_monitor();
  const auto start = std::chrono::steady_clock::now();
  const auto second = scene.runtime.call<hold_memory>({.retries = 5}, 150, scene.gate("second"));
  REQUIRE(marked(scene.gate("second.runs"), 2));
  CHECK(std::chrono::steady_clock::now() - start >= 1s);  // The retry waited.
  mark(scene.gate("first"));
  mark(scene.gate("second"));
  CHECK(first.get() != second.get());
}

TEST_CASE("an actor is stopped when the loss of a task would not help", "[MEMORY-1]") {
  // With AddressSanitizer even an empty worker is large enough for its loss to help.
#ifdef __SANITIZE_ADDRESS__
  constexpr int retries = 3;
#else
  constexpr int retries = 0;
#endif
  const Scene scene{150 * mib};
  const auto bystander = scene.runtime.call<hold_memory>({.retries = retries}, 1, scene.gate("bystander"));
  const auto hoarder = scene.runtime.spawn<Hoarder>({.restarts = 1}, 0, "");
  const auto overfill = [&] { hoarder.call<&Hoarder::keep_and_hold>(200, scene.gate()).get(); };
  CHECK_THAT(message_of<OutOfMemory>(overfill), Contains("being restarted") && Contains("MiB actor Hoarder"));
  CHECK_THAT(message_of<OutOfMemory>(overfill), Contains("died after 1 restarts"));
  CHECK_THAT(message_of<ActorDied>(overfill), Contains("cannot run") && Contains("memory monitor"));
  mark(scene.gate("bystander"));
  CHECK(bystander.get() > 0);
}

TEST_CASE("a task's own memory limit binds no other task, and `memory` is only a count") {
  const Scene scene;
  const auto counted = scene.runtime.call<hold_memory>({.memory = mib, .retries = 0}, 60, scene.gate("open"));
  const auto within =
      scene.runtime.call<hold_memory>({.retries = 0, .memory_limit = 200 * mib}, 60, scene.gate("open"));
  const auto unlimited =
      scene.runtime.call<hold_memory>({.retries = 0, .max_calls = 1}, 60, scene.gate("open"));
  REQUIRE(marked(scene.gate("open.entered"), 3));
  const auto past =
      scene.runtime.call<hold_memory>({.retries = 1, .memory_limit = 90 * mib}, 100, scene.gate());
  CHECK_THAT(message_of<OutOfMemory>([&] { past.get(); }), Contains("its own `memory_limit` is 90.0 MiB"));
  CHECK(marks(scene.gate() + ".runs") == 2);
  mark(scene.gate("open"));
  for (const Future<int>& survivor : {counted, within, unlimited}) CHECK(survivor.get() > 0);
}

TEST_CASE("an actor's own memory limit holds in its constructor, between calls and after a restart") {
  const Scene scene;
  const auto stillborn = scene.runtime.spawn<Hoarder>({.memory_limit = 80 * mib}, 100, scene.gate());
  CHECK_THROWS_AS(stillborn.call<&Hoarder::keep>(1).get(), OutOfMemory);

  const auto hoarder = scene.runtime.spawn<Hoarder>({.restarts = 2, .memory_limit = 80 * mib}, 0, "");
  CHECK_THROWS_AS(hoarder.call<&Hoarder::keep_and_hold>(100, scene.gate()).get(), OutOfMemory);

  // An ordinary crash of its next life is not put down to memory.
  const int pid = hoarder.call<&Hoarder::keep>(1).get();
  const auto cut_off = hoarder.call<&Hoarder::keep_and_hold>(1, scene.gate("crash"));
  REQUIRE(marked(scene.gate("crash.entered")));
  kill(pid, SIGKILL);
  CHECK_THROWS_AS(cut_off.get(), ActorDied);

  std::ignore = hoarder.call<&Hoarder::keep>(82);
  CHECK_THAT(hoarder.death().get(30s), Contains("its own `memory_limit` is 80.0 MiB"));
}

TEST_CASE("a detached actor keeps its memory limit when the head starts again") {
  const ScratchFolder folder;
  const HeadOptions options{
      .network = {.token = "secret"}, .state_folder = folder / "head", .log = [](const LogRecord&) {}};
  const ActorOptions named{.name = "hoarder", .detached = true, .memory_limit = 80 * mib};
  start_head(registered_code(), options).spawn<Hoarder>(named, 0, "").call<&Hoarder::keep>(1).get();

  const Runtime again = start_head(registered_code(), options);
  const auto hoarder = again.get_or_spawn<Hoarder>({.name = "hoarder"}, 0, "");
  CHECK_THROWS_AS(hoarder.call<&Hoarder::keep_and_hold>(100, (folder / "shut").string()).get(), OutOfMemory);
}

TEST_CASE("blocks that workers read in place count against no memory limit") {
  const Scene scene{300 * mib};
  const auto block = scene.runtime.put(Array<char>{std::vector<char>(320 * mib, 1)});
  const CallOptions options{.retries = 0, .memory_limit = 100 * mib};  // Under a third of the block.
  const std::vector readers{scene.runtime.call<hold_block>(options, block, scene.gate()),
                            scene.runtime.call<hold_block>(options, block, scene.gate())};
  REQUIRE(marked(scene.gate() + ".entered", 2));
  scene.await_monitor();
  mark(scene.gate());
  for (const Future<int>& reader : readers) CHECK(reader.get() > 0);
}

TEST_CASE("a worker's own shared memory and its children count, and each page counts once") {
  const Scene scene;
  const CallOptions options{.retries = 0, .memory_limit = 150 * mib};
  CHECK_THROWS_AS(scene.runtime.call<hold_shared_memory>(options, 170, scene.gate()).get(), OutOfMemory);
  CHECK_THROWS_AS(scene.runtime.call<hold_in_children>(options, 1, 60, scene.gate()).get(), OutOfMemory);

  const auto forked = scene.runtime.call<hold_in_children>(options, 70, 1, scene.gate("forked"));
  REQUIRE(marked(scene.gate("forked.entered")));
  scene.await_monitor();
  mark(scene.gate("forked"));
  CHECK(forked.get() > 0);
}

TEST_CASE("a node's memory limit leaves out the workers of other nodes on its machine") {
  const ScratchFolder folder;
  const std::string open = folder / "open";
  const Runtime runtime = cluster_with({1, 1}, {.node_options = {{}, {.memory_limit = 60 * mib}}});
  const auto large = runtime.call<hold_memory>({.node = NodeId{1}, .retries = 0}, 150, open);
  REQUIRE(marked(open + ".entered"));
  const CallOptions far{.node = NodeId{2}, .retries = 0};
  CHECK_THAT(message_of<OutOfMemory>([&] { runtime.call<hold_memory>(far, 80, open + "2").get(); }),
             Contains("on node 2"));
  mark(open);
  CHECK(large.get() > 0);
}

TEST_CASE("a memory limit that cannot be kept is refused by name") {
  const Scene scene;
  const auto refusal = [](const std::function<void()>& action) {
    CHECK_THAT(message_of<InvalidArgument>(action), Contains("`memory_limit`"));
  };
  refusal([&] { scene.runtime.call<own_pid>({.memory_limit = 512}).get(); });
  refusal([&] { scene.runtime.call<own_pid>({.max_calls = 2, .memory_limit = 99 * mib}).get(); });
  refusal([&] { scene.runtime.spawn<Hoarder>({.memory_limit = 0}, 0, "").kill(); });
  refusal([&] { scene.runtime.spawn<Hoarder>({.shared_worker = true, .memory_limit = mib}, 0, "").kill(); });
  refusal([] { start_cluster({.node_options = {{.memory_limit = 0}}}); });
  refusal([] { start_cluster({.node_options = {{.memory_limit = 99 * mib}}, .worker_threads = true}); });

  CapturedLog log;
  const Runtime threads = start_cluster({.log = log.sink(), .worker_threads = true});
  threads.call<own_pid>({.memory_limit = 99 * mib}).get();
  log.await("`memory_limit` is not enforced");
}

}  // namespace
}  // namespace troupe::testing::memory
