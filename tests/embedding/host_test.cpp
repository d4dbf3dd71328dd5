// A Runtime bears with what hosts do to their own process.

#include <troupe/actors/cluster.hpp>

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>

#include <atomic>
#include <fstream>
#include <iostream>

#include "embedding/programs.hpp"
#include "support/freeze.hpp"

namespace troupe::testing::host {
namespace {

void chatter() { std::cout << "a line of output\n"; }

/// Stops its driver, and then says much to it: warnings, or the spans of many calls.
void flood(Context& context, int driver, bool warn, const std::string& done) {
  freeze(driver);
  for (int i = 0; i < 10'000; ++i) {
    if (warn) context.warn(std::string(100, 'x'));
    if (!warn) context.call<add_one>(i).get();
  }
  mark(done);
}

/// Stops its driver, and then makes many spans of its own.
void fidget(Context& context, int driver, const std::string& done) {
  freeze(driver);
  for (int i = 0; i < 10'000; ++i) context.sleep(10us);
  mark(done);
}

void count_after(Yield<int>& yield, const std::string& gate) {
  hold(gate);
  for (int i = 0; i < 100; ++i) yield(i);
}

/// Nobody calls it, so it is the one that has to connect to its driver.
struct Stranger {
  Stranger(Context& context, const std::string& gate) {
    hold(gate);
    context.warn("a stranger speaks");
    mark(gate + ".spoken");
  }
};

const Registration registration{[](Registry& code) {
  code.add<chatter>("chatter").add<flood>("flood").add<fidget>("fidget").add<count_after>("count_after");
  code.add_actor<Stranger, std::string>("Stranger");
}};

/// Runs a function in a fork of this process, which it may change as it likes.
class Fork {
 public:
  explicit Fork(const std::function<std::string()>& host) : pid_{fork()} {
    if (pid_ != 0) return;
    std::ofstream said{folder_ / "said"};
    try {
      said << host();
    } catch (const std::exception& error) {
      said << error.what();
    }
    said.close();
    _exit(0);
  }
  Fork(const Fork&) = delete;
  Fork& operator=(const Fork&) = delete;
  ~Fork() {
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }

  [[nodiscard]] int pid() const { return pid_; }

  /// What the function returned or threw.
  [[nodiscard]] std::string outcome() const {
    if (!eventually([this] { return !is_running(pid_); })) return "it hangs";
    std::string said;
    std::getline(std::ifstream{folder_ / "said"}, said, '\0');
    return said.empty() ? "it died" : said;
  }

 private:
  ScratchFolder folder_;
  int pid_;
};

TEST_CASE("standard streams that the host has closed stay closed, and nothing is written in their place") {
  const bool threads = GENERATE(false, true);
  const Fork host{[&] {
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) close(stream);
    const Runtime runtime = start_cluster({.worker_threads = threads});
    runtime.call<chatter>().get();
    runtime.warn("a warning");
    std::string taken;
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
      taken += fcntl(stream, F_GETFD) < 0 ? "" : std::to_string(stream);
    return "took [" + taken + "] and got " + std::to_string(runtime.call<add_one>(1).get());
  }};
  CHECK(host.outcome() == "took [] and got 2");
}

TEST_CASE("a host that leaves its children to the kernel is told no false status, and its member can leave") {
  const ScratchFolder folder;
  const Fork host{[&]() -> std::string {
    std::signal(SIGCHLD, SIG_IGN);
    const auto quiet = [](const LogRecord& /*record*/) {};
    const Runtime head = start_head(
        registered_code(), {.network = {.token = "t"}, .state_folder = folder / "head", .log = quiet});
    const Member member{registered_code(), {head.address(), {.token = "t"}, {}, folder / "member", quiet}};
    const NodeId node = member.node();
    drain_node(head, node);
    if (!eventually([&] { return member.has_left() || member.node() != node; }) || !member.has_left())
      return "the member has not left";
    cluster_with({1}, {.worker_executable = "/bin/false"});
    return "it started";
  }};
  CHECK_THAT(host.outcome(), Contains("/bin/false, ended without calling troupe::serve_if_worker"));
}

TEST_CASE("a fork of the host may destroy its copies of a runtime, a stream and a future") {
  const ScratchFolder folder;
  auto runtime = std::make_unique<Runtime>(cluster_with({1}));
  const int worker = runtime->call<own_pid>().get();
  auto large = std::make_unique<Future<std::string>>(runtime->put(std::string(1'000'000, 'x')));
  auto stream = std::make_unique<Stream<int>>(runtime->call<count_after>(folder / "gate"));
  marked(folder / "gate.entered");
  const Fork copy{[&] {
    large.reset();
    stream.reset();
    runtime.reset();
    return "destroyed";
  }};
  CHECK(copy.outcome() == "destroyed");
  mark(folder / "gate");
  int sum = 0;
  for (const int item : *stream) sum += item;
  CHECK(sum == 4950);
  CHECK(large->get().size() == 1'000'000);
  CHECK(is_running(worker));
  CHECK(runtime->call<add_one>(1).get() == 2);
}

TEST_CASE("a fork that outlives the host does not keep its cluster alive") {
  const ScratchFolder folder;
  const Fork host{[&] {
    const Runtime runtime = cluster_with({1});
    std::ofstream{folder / "node"} << runtime.nodes().at(0).pid;
    if (fork() == 0) _exit(eventually([&] { return marks(folder / "node") == 0; }, 60s) ? 0 : 1);
    die();
    return "";
  }};
  REQUIRE(host.outcome() == "it died");
  int node = 0;
  REQUIRE(std::ifstream{folder / "node"} >> node);
  CHECK(eventually([&] { return !is_running(node); }));
}

TEST_CASE("a host's timer signals do not put off a shutdown's deadline") {
  const Fork host{[] {
    Runtime runtime = cluster_with({1});
    std::signal(SIGALRM, [](int /*number*/) {});
    const itimerval often{.it_interval = {.tv_usec = 5000}, .it_value = {.tv_usec = 5000}};
    setitimer(ITIMER_REAL, &often, nullptr);
    const int node = runtime.nodes().at(0).pid;
    freeze(node);
    runtime.shutdown_within(10ms);
    return is_running(node) ? "the node is left" : "ended";
  }};
  CHECK(host.outcome() == "ended");
}

TEST_CASE("a host that has given up its privileges is told what workers need") {
  const Fork host{[] {
    constexpr uid_t nobody = 65534;
    if (getuid() == 0 && (setenv("TMPDIR", "/tmp", 1) != 0 || setuid(nobody) != 0))
      return "there is one user";
    prctl(PR_SET_DUMPABLE, 0);
    cluster_with({1});
    return "it started";
  }};
  if (const std::string outcome = host.outcome(); outcome == "there is one user") {
    WARN("skipped: " + outcome);
  } else {
    CHECK_THAT(outcome, Contains("PR_SET_DUMPABLE"));
  }
}

TEST_CASE("a relative TMPDIR is taken from the folder that the host was in at the start") {
  const ScratchFolder folder;
  std::filesystem::create_directory(folder / "tmp");
  const Fork host{[&] {
    std::filesystem::current_path(folder.path());
    setenv("TMPDIR", "tmp", 1);
    const Runtime runtime = cluster_with({1}, {.node_options = {{.store_bytes = 1U << 20U}}});
    std::filesystem::current_path("/");
    const Future<std::string> spilled = runtime.put(std::string(2'000'000, 'x'));
    const bool used = !std::filesystem::is_empty(folder / "tmp");
    return std::to_string(used ? runtime.call<add_one>(static_cast<int>(spilled.get().size())).get() : 0);
  }};
  CHECK(host.outcome() == "2000001");
  CHECK(std::filesystem::is_empty(folder / "tmp"));
}

TEST_CASE("workers wait for a frozen driver, rather than pile up what they have to tell it", "[REPORT-1]") {
  const ScratchFolder folder;
  const bool warn = GENERATE(false, true);
  const Fork host{[&] {
    std::atomic<int> warnings = 0;
    Runtime runtime = cluster_with({warn ? 0. : 1., warn ? 1. : 0.},
                                   {.timeline = warn ? "" : folder / "timeline.json",
                                    .log = [&](const LogRecord& /*record*/) { ++warnings; }});
    runtime.call<flood>(getpid(), warn, folder / "done").get();
    runtime.shutdown();
    return std::to_string(warnings);
  }};
  siginfo_t stop{};
  REQUIRE(waitid(P_PID, static_cast<id_t>(host.pid()), &stop, WSTOPPED | WEXITED | WNOWAIT) == 0);
  CHECK_FALSE(eventually([&] { return marks(folder / "done") > 0; }, 1s));
  kill(host.pid(), SIGCONT);
  CHECK(host.outcome() == (warn ? "10000" : "0"));
}

TEST_CASE("a call with a time limit does not wait for a frozen driver to take its spans", "[REPORT-1]") {
  const ScratchFolder folder;
  const Fork host{[&] {
    const Runtime runtime = cluster_with({1}, {.timeline = folder / "timeline.json"});
    runtime.call<fidget>({.time_limit = 10min}, getpid(), folder / "done").get();
    return "finished";
  }};
  CHECK(eventually([&] { return marks(folder / "done") > 0; }));
  kill(host.pid(), SIGCONT);
  CHECK(host.outcome() == "finished");
}

#ifndef __SANITIZE_ADDRESS__  // It needs descriptors of its own, and a megabyte for each stack.
TEST_CASE("a runtime outlasts a moment in which the host is out of descriptors") {
  ScratchFolder folder;
  const std::string gate = folder.write("gate", "");
  const int spare = GENERATE(0, 1);
  const Fork host{[&] {
    std::atomic<bool> heard = false;
    const Runtime runtime = cluster_with({1}, {.log = [&](const LogRecord& /*record*/) { heard = true; }});
    const auto stranger = runtime.spawn<Stranger>(gate);
    marked(gate + ".entered");
    std::vector<detail::Fd> hoard;
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = 100;
    setrlimit(RLIMIT_NOFILE, &limit);
    while (detail::Fd taken{open("/dev/null", O_RDONLY | O_CLOEXEC)}) hoard.push_back(std::move(taken));
    if (spare > 0) hoard.pop_back();
    std::filesystem::resize_file(gate, 1);
    marked(gate + ".spoken");
    const int sum = runtime.call<add_one>(1).get();
    hoard.clear();
    return std::to_string(eventually([&] { return heard.load(); }) ? runtime.call<add_one>(sum).get() : 0);
  }};
  CHECK(host.outcome() == "3");
}

TEST_CASE("more waiting continuations than a process can map stacks for are refused, and the host lives") {
  const ScratchFolder folder;
  const Fork host{[&] {
    const Runtime runtime = cluster_with({1});
    const Future<int> held = runtime.call<hold>(folder / "gate");
    std::vector<Future<int>> waiting(40'000);
    for (Future<int>& one : waiting) one = runtime.put(0).then([&](int /*zero*/) { return held.get(); });
    wait(std::vector{waiting.back()});
    mark(folder / "gate");
    return std::to_string(waiting.front().get() + waiting.back().get());
  }};
  CHECK_THAT(host.outcome(), Contains("30000 continuations"));
}
#endif

}  // namespace
}  // namespace troupe::testing::host
