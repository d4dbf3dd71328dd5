// A Runtime leaves its host's process as it found it.

#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <fstream>
#include <future>
#include <set>
#include <thread>

#include "actors/harness.hpp"
#include "core.hpp"

namespace troupe::testing::guest {
namespace {

std::vector<std::string> open_files() {
  std::vector<std::string> targets;
  for (const auto& entry : std::filesystem::directory_iterator{"/proc/self/fd"}) {
    std::error_code gone;
    targets.push_back(std::filesystem::read_symlink(entry.path(), gone));
  }
  return targets;
}

std::string setting(Context& context) { return context.settings().at("name"); }
std::size_t length_of(const std::string& text) { return text.size(); }
void crash() { std::abort(); }

struct Tally {
  int add(int amount) { return total += amount; }
  int total = 0;
};

const Registration registration{[](Registry& code) {
  code.add<open_files>("open_files").add<setting>("setting").add<length_of>("length_of").add<crash>("crash");
  code.add_actor<Tally>("Tally").add<&Tally::add>("add");
}};

std::vector<std::string> lines_with(const std::string& path, const std::string& text) {
  std::vector<std::string> found;
  std::ifstream file{path};
  for (std::string line; std::getline(file, line);) {
    if (line.find(text) != std::string::npos) found.push_back(line);
  }
  return found;
}

/// What belongs to the whole process, and so to the host.
std::vector<std::string> shared_state() {
  std::vector<std::string> state = detail::current_environment();
  for (const char* field : {"SigBlk", "SigIgn", "SigCgt", "Umask", "Name"}) {
    state.push_back(lines_with("/proc/self/status", field).at(0));
  }
  state.push_back(lines_with("/proc/self/limits", "open files").at(0));
  state.push_back(std::filesystem::current_path());
  return state;
}

/// The first thread makes the C library install a handler of its own, and a sanitizer start a thread.
void warm_up() {
  std::thread{[] {}}.join();
}

TEST_CASE("a runtime changes no signal handler, nor anything else that the process shares") {
  warm_up();
  const std::vector<std::string> before = shared_state();
  const Runtime runtime = cluster_with({1}, {.worker_threads = GENERATE(false, true)});
  CHECK(runtime.call<add_one>(1).then([](int two) { return two + 1; }).get() == 3);
  CHECK(shared_state() == before);
}

TEST_CASE("the host outlives its workers and its nodes, and hears of them through its own sink") {
  CapturedLog log;
  const Runtime runtime = cluster_with({1, 1}, {.log = log.sink()});
  CHECK_THROWS_AS(runtime.call<crash>({.retries = 0}).get(), WorkerDied);
  std::ofstream{"/proc/" + std::to_string(runtime.nodes()[1].pid) + "/fd/2", std::ios::app} << "last words\n";
  kill_node(runtime, NodeId{2});
  log.await("node 2 was lost");
  CHECK(log.await("last words").source == "node");

  signal_node(runtime, NodeId{1}, SIGKILL);
  log.await("the cluster was lost");
  CHECK_FALSE(runtime.connected());
  CHECK_THROWS_AS(runtime.call<add_one>(1), Disconnected);
}

TEST_CASE("no descriptor of the host's reaches a node or a worker") {
  ScratchFolder folder;
  const std::string secret = folder.write("secret", "");
  const detail::Fd inheritable{open(secret.c_str(), O_RDONLY)};
  const detail::Fd high{fcntl(inheritable.get(), F_DUPFD, 500)};
  REQUIRE(std::ranges::count(open_files(), secret) == 2);
  const Runtime runtime = cluster_with({1});
  CHECK(std::ranges::count(runtime.call<open_files>().get(), secret) == 0);
  for (const auto& entry :
       std::filesystem::directory_iterator{"/proc/" + std::to_string(runtime.nodes()[0].pid) + "/fd"}) {
    std::error_code gone;
    CHECK(std::filesystem::read_symlink(entry.path(), gone) != secret);
  }
}

TEST_CASE("two runtimes live in one process, and neither notices the other's end") {
  Runtime first =
      cluster_with({1}, {.settings = {{"name", "first"}}, .worker_threads = GENERATE(false, true)});
  const Runtime second =
      cluster_with({1}, {.settings = {{"name", "second"}}, .worker_threads = GENERATE(false, true)});
  const Future<std::string> name = first.call<setting>();
  CHECK(
      name.then([&](const std::string& own) { return own + " and " + second.call<setting>().get(); }).get() ==
      "first and second");
  CHECK_THROWS_AS(second.call<length_of>(name), InvalidArgument);
  first.shutdown();
  CHECK(second.call<setting>().get() == "second");
}

TEST_CASE("threads share a runtime, up to and through its shutdown") {
  Runtime runtime = cluster_with({1, 1});
  const auto tally = runtime.spawn<Tally>();
  std::atomic<int> rounds = 0;
  const auto use = [&] {
    try {
      for (int i = 0;; ++i, ++rounds) {
        const Future<std::string> text = runtime.put(std::string(i % 2 == 0 ? 10'000 : 100'000, 'x'));
        tally.call<&Tally::add>(runtime.call<add_one>(i));
        if (runtime.call<length_of>(text).get() != text.get().size() || runtime.nodes().size() < 2)
          return false;
        if (runtime.address().empty() || (!runtime.embedded() && runtime.connected())) return false;
      }
    } catch (const Disconnected&) {
      return true;
    }
  };
  std::vector<std::future<bool>> users(6);
  for (auto& user : users) user = std::async(std::launch::async, use);
  const auto add_node = [&] { return runtime.add_node({.cpus = 1}); };
  std::future<NodeId> added = std::async(std::launch::async, add_node);
  CHECK(std::set{add_node(), added.get()} == std::set{NodeId{3}, NodeId{4}});
  CHECK(eventually([&] { return rounds > 300; }));
  const std::jthread other{[&] { runtime.shutdown(); }};
  runtime.shutdown();
  CHECK(descendants_of(getpid()).empty());
  for (auto& user : users) CHECK(user.get());
}

TEST_CASE("a continuation may shut its own runtime down, or destroy it") {
  const ScratchFolder folder;
  auto runtime = std::make_unique<Runtime>(cluster_with({1}));
  const bool destroy = GENERATE(false, true);
  std::promise<void> ended;
  runtime->call<hold>(folder / "gate").then([&](int /*pid*/) {
    destroy ? runtime.reset() : runtime->shutdown();
    ended.set_value();
  });
  mark(folder / "gate");
  ended.get_future().wait();
  if (runtime) CHECK_THROWS_AS(runtime->call<add_one>(1), Disconnected);
  runtime.reset();
  CHECK(eventually(
      [] { return lines_with("/proc/self/maps", "troupe-").empty() && descendants_of(getpid()).empty(); }));
}

TEST_CASE("a thread with a small stack can make calls and wait for them") {
  Runtime runtime = cluster_with({0, 1});
  std::size_t total = 0;
  run_on_small_stack([&] {
    for (const std::size_t size : {10U, 30'000U, 300'000U})
      total += runtime.call<length_of>(std::string(size, 'x')).get();
  });
  CHECK(total == 330'010);
}

TEST_CASE("200 starts and stops leak no process, thread, descriptor, mapping, file or memory") {
  const bool threads = GENERATE(false, true);
  CAPTURE(threads);
  const ScratchFolder spills;
  const auto cycle = [&] {
    Runtime runtime =
        cluster_with({1}, {.node_options = {{.spill_folder = spills.path()}}, .worker_threads = threads});
    const auto length = runtime.call<length_of>(std::string(100'000, 'x'));
    const bool right = length.then([](std::size_t size) { return size == 100'000; }).get();
    const std::weak_ptr<detail::ObjectHome> core = runtime.core().weak_from_this();
    return std::tuple{right, std::filesystem::read_symlink(runtime.address()).parent_path(), core};
  };
  const auto holdings = [] {
    return std::tuple{open_files().size(), lines_with("/proc/self/status", "Threads"),
                      lines_with("/proc/self/maps", "troupe-"), descendants_of(getpid())};
  };
  warm_up();
  const auto before = holdings();
  std::size_t heap_when_warm = 0;
  int clean = 0;
  for (int i = 0; i < 200; ++i) {
    if (i == 50) heap_when_warm = mallinfo2().uordblks;
    const auto [right, folder, core] = cycle();
    clean += right && !std::filesystem::exists(folder) && core.expired() ? 1 : 0;
  }
  CHECK(clean == 200);
  CHECK(std::filesystem::is_empty(spills.path()));
  CHECK(mallinfo2().uordblks < heap_when_warm + 65'536);  // The allocator keeps some in its caches.
  CHECK(eventually([&] { return holdings() == before; }));
}

}  // namespace
}  // namespace troupe::testing::guest
