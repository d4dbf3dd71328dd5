// Where workers come from when the host's own file cannot serve: after a deploy, or in a plugin.

#include <troupe/actors/cluster.hpp>
#include <troupe/actors/cluster_state.hpp>

#include <atomic>

#include "embedding/programs.hpp"

namespace troupe::testing::workers {
namespace {

std::string release() { return "the test itself"; }

int fibonacci(Context& context, int n) {
  if (n < 2) return n;
  const Future<int> smaller = context.call<fibonacci>(n - 2);
  return context.call<fibonacci>(n - 1).get() + smaller.get();
}

void count_to(Yield<int>& yield, int last) {
  for (int i = 1; i <= last; ++i) yield(i);
}

std::atomic<int> residents = 0;

struct Resident {
  Resident() { ++residents; }
  Resident(const Resident&) = delete;
  Resident& operator=(const Resident&) = delete;
  ~Resident() { --residents; }
  void doze(Context& context) const { context.sleep(1h); }
  int neighbours() const { return residents; }
};

Runtime* hosts_runtime = nullptr;

void shut_host_down() { hosts_runtime->shutdown(); }

const Registration registration{[](Registry& code) {
  code.add<shut_host_down>("shut_host_down");
  code.add<release>("release").add<fibonacci>("fibonacci").add<count_to>("count_to");
  code.add_actor<Resident>("Resident").add<&Resident::doze>("doze").add<&Resident::neighbours>("neighbours");
}};

/// Replaces the whole folder, as a package manager or a release script may.
std::string deploy(const std::string& name, const std::filesystem::path& folder) {
  std::filesystem::remove_all(folder);
  std::filesystem::copy(built(name), folder);
  return folder / "deployed";
}

TEST_CASE("after a deploy the old process starts workers of the old code, beside the new process") {
  const ScratchFolder scratch;
  const Runtime shared = cluster_with({2});
  const std::vector<std::string> variables{"TROUPE_ADDRESS=" +
                                           (GENERATE(false, true) ? shared.address() : "")};
  const std::filesystem::path folder = scratch / "service";
  const Dialogue old_process{{deploy("old", folder)}, variables, folder};
  CHECK(old_process.ask() == "old program, old library\n");

  const Dialogue new_process{{deploy("new", folder)}, variables, folder};
  CHECK(new_process.ask() == "new program, new library\n");
  CHECK(old_process.ask() == "old program, old library\n");
  std::filesystem::remove_all(folder);
  CHECK(old_process.ask() == "old program, old library\n");
}

TEST_CASE("a separate worker executable serves an embedded cluster, also after a deploy") {
  const ScratchFolder scratch;
  Runtime runtime = cluster_with({1}, {.worker_executable = deploy("old", scratch / "worker")});
  CHECK(runtime.call<release>().get() == "old program, old library");
  CHECK_THAT(message_of<Unregistered>([&] { runtime.call<add_one>(1).get(); }), Contains("worker/deployed"));
  deploy("new", scratch / "worker");
  CHECK(runtime.call<release>({.node = runtime.add_node()}).get() == "old program, old library");
}

TEST_CASE("a separate worker executable travels to the nodes of a standalone cluster") {
  const ScratchFolder scratch;
  const Runtime head = start_head(registered_code(), {.network = {.token = "t"},
                                                      .node = {.cpus = 0},
                                                      .state_folder = scratch / "head",
                                                      .log = [](const LogRecord& /*record*/) {}});
  const Member member{registered_code(), {head.address(), {.token = "t"}, {.cpus = 1}, scratch / "member"}};
  const Runtime runtime = start_cluster(
      {.address = head.address(), .token = "t", .worker_executable = deploy("old", scratch / "worker")});
  std::filesystem::remove_all(scratch / "worker");
  CHECK(runtime.call<release>().get() == "old program, old library");
}

TEST_CASE("a plugin runs tasks in a host that knows nothing of Troupe") {
  const auto run = [](const std::string& worker) {
    Dialogue host{{built("plugin-host"), built("libplugin.so"), worker}};
    const std::string printed = host.line();
    return printed + host.finish();
  };
  CHECK(run(built("new/deployed")) == "new program, new library\nexited with status 0");
  CHECK(run("") == "the plugin itself\nexited with status 0");
}

TEST_CASE("forgetting serve_if_worker is an error, and starts no chain of processes") {
  CHECK_THAT(message_of<InvalidArgument>([] { (void)start(Registry{}); }),
             Contains("serve_if_worker") && Contains("worker_executable"));
  CHECK_THAT(message_of<InvalidArgument>([] { cluster_with({1}, {.worker_executable = "/bin/true"}); }),
             Contains("/bin/true, exited with status 0 without calling troupe::serve_if_worker"));
  CHECK_THAT(message_of<NotFound>([] { cluster_with({1}, {.worker_executable = "/no/worker"}); }),
             Contains("/no/worker"));

  Dialogue its_own_worker{{built("old/deployed")}, {"FORGETFUL=1"}};
  CHECK_THAT(its_own_worker.line(),
             Contains("serve_if_worker. It said: Troupe started this process as a worker"));
  CHECK(its_own_worker.finish() == "exited with status 1");
}

TEST_CASE("a head's URL is not taken for its address") {
  CHECK_THAT(message_of<InvalidArgument>([] { start_cluster({.address = "http://127.0.0.1:1"}); }),
             Contains("HOST:PORT") && Contains("URL"));
}

TEST_CASE("workers that are threads run tasks, streams and actors, and start no process") {
  const Runtime runtime = cluster_with({2}, {.worker_threads = true});
  CHECK(runtime.call<own_pid>().get() == getpid());
  CHECK(runtime.call<fibonacci>(12).get() == 144);
  int sum = 0;
  for (const int item : runtime.call<count_to>(100)) sum += item;
  CHECK(sum == 5050);
  const auto first = runtime.spawn<Resident>();
  CHECK(first.call<&Resident::neighbours>().get() == 1);
  CHECK(runtime.spawn<Resident>().call<&Resident::neighbours>().get() == 2);
  CHECK(eventually([] { return residents == 1; }));
  CHECK(descendants_of(getpid()).empty());
}

TEST_CASE("a thread that would have been killed is cut off, and the host lives on") {
  const ScratchFolder folder;
  Runtime runtime = cluster_with({1}, {.worker_threads = true});
  const Future<int> overdue = runtime.call<hold>({.time_limit = 20ms}, folder / "overdue");
  CHECK_THROWS_AS(overdue.get(), Timeout);
  const Future<int> forced = runtime.call<hold>(folder / "forced");
  REQUIRE(marked(folder / "forced.entered"));
  CHECK(list_tasks(runtime).back().name == "hold");
  forced.cancel(Cancel::Force);
  CHECK(runtime.call<add_one>(1).get() == 2);
  mark(folder / "overdue");
  mark(folder / "forced");

  const auto killed = runtime.spawn<Resident>();
  killed.call<&Resident::neighbours>().get();
  const Future<void> dozing = killed.call<&Resident::doze>();
  killed.kill();
  CHECK_THROWS_AS(dozing.get(), ActorDied);
  CHECK(eventually([] { return residents == 0; }));

  const auto last = runtime.spawn<Resident>();
  last.call<&Resident::neighbours>().get();
  last.call<&Resident::doze>();
  runtime.shutdown();
  CHECK(residents == 0);
}

TEST_CASE("a task on a thread may shut its host's runtime down") {
  Runtime runtime = cluster_with({1}, {.worker_threads = true});
  hosts_runtime = &runtime;
  CHECK_THROWS_AS(runtime.call<shut_host_down>().get(), Disconnected);
  runtime.shutdown();
  hosts_runtime = nullptr;
}

TEST_CASE("what threads cannot do is refused") {
  const auto refusal = [](StartOptions options) {
    options.worker_threads = true;
    return message_of<InvalidArgument>([&] { start_cluster(options); });
  };
  CHECK_THAT(refusal({.nodes = 2}), Contains("one node"));
  CHECK_THAT(refusal({.node_options = {{.gpus = std::vector<std::string>{"GPU-a"}}}}), Contains("no GPU"));
  CHECK_THAT(refusal({.address = "127.0.0.1:1"}), Contains("`worker_threads` describe an embedded cluster"));
  CHECK_THAT(refusal({.worker_executable = "/bin/true"}), Contains("`worker_executable`"));
  Runtime runtime = cluster_with({1}, {.worker_threads = true});
  CHECK_THROWS_AS(runtime.add_node(), Unsupported);
  const Dialogue other{{built("old/deployed")}, {"TROUPE_ADDRESS=" + runtime.address()}};
  CHECK_THAT(other.ask(), Contains("threads of the program that embeds it"));
}

}  // namespace
}  // namespace troupe::testing::workers
