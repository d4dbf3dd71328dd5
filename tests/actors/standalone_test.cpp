#include <troupe/actors/cluster.hpp>
#include <troupe/actors/cluster_state.hpp>

#include <poll.h>
#include <sqlite3.h>
#include <sys/socket.h>

#include <fstream>

#include "actors/harness.hpp"
#include "embedded/machine_share.hpp"
#include "network/handshake.hpp"
#include "support/freeze.hpp"
#include "system/socket.hpp"

namespace troupe::testing::standalone {
namespace {

struct Greeter {
  explicit Greeter(std::string word) : word{std::move(word)} {}
  std::string greet(Context& context) const { return word + " from " + to_string(context.node()); }
  std::string word;
};

struct ByteCounter {
  std::size_t add(const std::string& text) { return total += text.size(); }
  std::size_t total = 0;
};

std::vector<char> make_block() { return std::vector<char>(200'000); }

const Registration registration{[](Registry& code) {
  code.add_actor<Greeter, std::string>("Greeter").add<&Greeter::greet>("greet");
  code.add_actor<ByteCounter>("ByteCounter").add<&ByteCounter::add>("add");
  code.add<make_block>("make_block");
}};

/// A head with no CPU of its own, and what it takes to join it.
struct Site {
  Site() { start(); }

  void start() {
    runtime.reset();
    runtime.emplace(start_head(registered_code(), {.network = {.port = port, .token = "open sesame"},
                                                   .node = {.cpus = 0},
                                                   .state_folder = folder / "head",
                                                   .http_port = 81,
                                                   .log = log.sink()}));
    port = std::stoi(runtime->address().substr(runtime->address().rfind(':') + 1));
  }

  [[nodiscard]] MemberOptions member() {
    return {.head = runtime->address(),
            .network = {.token = "open sesame"},
            .node = {.cpus = 1},
            .state_folder = folder / "member",
            .log = log.sink()};
  }

  /// Runs other_program.cpp from a copy of its folder, and returns what it reports.
  std::string run_from_afar(const std::string& libraries, const std::string& token = "open sesame\r\n") {
    detail::Spawn spawn = other_program({"afar", folder / "report", libraries});
    folder.write("job/notes/note.txt", "note");
    folder.write("home/token", token);
    const std::filesystem::path built = spawn.executable;
    for (const char* name : {"other-program", "libother-library.so"}) {
      std::filesystem::copy(built.parent_path() / name, folder / "job");
    }
    spawn.folder = folder / "job";
    spawn.executable = folder / "job/other-program";
    spawn.set_variable("TROUPE_ADDRESS", runtime->address());
    spawn.set_variable("TROUPE_TOKEN", "");
    spawn.set_variable("TROUPE_HOME", (folder / "home").string());
    spawn.set_variable("TROUPE_WORKING_DIR", spawn.folder);
    spawn.set_variable("MOOD", "cheerful");
    REQUIRE(detail::Child{spawn}.await_exit(60'000));
    std::filesystem::remove_all(folder / "job");
    std::string report;
    std::getline(std::ifstream{folder / "report"}, report, '\0');
    return report;
  }

  ScratchFolder folder;
  CapturedLog log;
  int port = 0;
  std::optional<Runtime> runtime;
};

bool is_closed_by_peer(const detail::Fd& socket) {
  std::array<char, 256> bytes{};
  pollfd readable{.fd = socket.get(), .events = POLLIN};
  while (poll(&readable, 1, 20'000) == 1) {
    if (recv(socket.get(), bytes.data(), bytes.size(), 0) <= 0) return true;
  }
  return false;
}

TEST_CASE("only those with the token and the version get in, and refusals are plain") {
  Site site;
  const std::string address = site.runtime->address();
  const detail::Fd silent = detail::connect_to(address);
  const detail::Fd stranger = detail::connect_to(address);
  detail::write_all(stranger, "GET / HTTP/1.1\r\n\r\n", "write");
  CHECK(is_closed_by_peer(stranger));

  CHECK(greet_head(address, "open sesame").http_port == 81);
  CHECK_THAT(message_of<Disconnected>([&] { greet_head(address, "guess"); }), Contains("the token is wrong"));
  CHECK_THAT(message_of<Disconnected>([&] { detail::dial_and_handshake(address, "open sesame", {}, 99); }),
             Contains("version 1, and this program speaks 99"));
  CHECK_THAT(message_of<Disconnected>([&] {
               detail::dial_and_handshake(address, "open sesame",
                                          {detail::Purpose::Link, NodeId{2}, NodeId{1}});
             }),
             Contains("has gone"));
  CHECK_THAT(message_of<InvalidArgument>([&] { greet_head("127.0.0.1:70000", "x"); }), Contains("HOST:PORT"));
  CHECK(start_cluster({.address = address, .token = "open sesame"}).put(1).get() == 1);

  const auto head_on = [&](int port, const char* state) {
    (void)start_head(registered_code(),
                     {.network = {.port = port, .token = "t"}, .state_folder = site.folder / state});
  };
  CHECK_THAT(message_of<IoError>([&] { head_on(site.port, "second"); }),
             Contains(address) && Contains("in use"));
  CHECK_THAT(message_of<AlreadyExists>([&] { head_on(0, "head"); }), Contains("another head"));
  CHECK(is_closed_by_peer(silent));
  site.runtime.reset();
  CHECK_THAT(message_of<Disconnected>([&] { greet_head(address, "open sesame"); }),
             Contains("cannot connect to " + address));
}

TEST_CASE("a program reaches another node with its library, folder and environment") {
  Site site;
  const Member member{registered_code(), site.member()};
  CHECK(site.run_from_afar("") == "library note cheerful");
  CHECK_THAT(site.run_from_afar("", "guess"), Contains("the token is wrong"));

  site.folder.write("broken/libsqlite3.so.0", "");
  CHECK_THAT(site.run_from_afar(site.folder / "broken"),
             Contains("error while loading shared libraries") && Contains("node 2"));
}

TEST_CASE("after the head's node is killed, members join again and detached actors come back") {
  Site site;
  const Member member{registered_code(), site.member()};
  const auto spawn = [&](const char* name, const std::string& word) {
    const auto greeter = site.runtime->spawn<Greeter>({.name = name, .detached = true, .cpus = 0.25}, word);
    greeter.call<&Greeter::greet>().get();
    return greeter;
  };
  spawn("kept", "hello");
  spawn("killed", "bye").kill();
  spawn("heavy", std::string(100'000, 'x'));
  CHECK_THAT(site.log.await("will not survive").text, Contains("heavy"));

  signal_node(*site.runtime, NodeId{1}, SIGKILL);
  site.start();
  CHECK(site.runtime->find_actor<Greeter>("kept").value().call<&Greeter::greet>().get() == "hello from 3");
  CHECK_FALSE(site.runtime->find_actor<Greeter>("killed"));
  site.log.await("joined as node 3");

  site.runtime.reset();
  sqlite3* database = nullptr;
  sqlite3_open((site.folder / "head/actors.db").c_str(), &database);
  CHECK(sqlite3_exec(database, "PRAGMA user_version = 2", nullptr, nullptr, nullptr) == SQLITE_OK);
  sqlite3_close(database);
  CHECK_THAT(message_of<InvalidData>([&] { site.start(); }), Contains("schema version 2"));
}

TEST_CASE("a node that is drained finishes its work, takes no more, and leaves") {
  Site site;
  const Runtime& runtime = *site.runtime;
  const Member first{registered_code(), site.member()};
  Future<std::vector<char>> block = runtime.call<make_block>({.retries = 0});
  const Future<int> running = runtime.call<hold>({.retries = 0}, site.folder / "gate");
  REQUIRE(marked(site.folder / "gate.entered"));
  const Member second{registered_code(), site.member()};

  drain_node(runtime, first.node());
  CHECK(runtime.call<own_node>({.spread = true}).get() == second.node());
  CHECK(list_allocations(runtime).draining == std::vector{first.node()});
  mark(site.folder / "gate");
  const int pid = running.get();
  CHECK(eventually([&] { return !is_running(pid); }));
  CHECK(block.get().size() == 200'000);
  CHECK_FALSE(first.has_left());
  block = {};
  CHECK(eventually([&] { return first.has_left() && !runtime.nodes()[1].alive; }));
  CHECK_THROWS_AS(drain_node(runtime, first.node()), NotFound);
  CHECK_THROWS_AS(drain_node(runtime, NodeId{1}), InvalidArgument);
}

TEST_CASE("a group moves off a draining node once another has room, and its running task finishes") {
  const ScratchFolder folder;
  Runtime runtime = cluster_with({0, 2});
  const PlacementGroup group = runtime.reserve({{{.cpus = 1}, {.cpus = 1}}, GroupStrategy::StrictPack});
  const Future<int> running =
      runtime.call<hold>({.group = group, .bundle = 0, .retries = 0}, folder / "gate");
  REQUIRE(marked(folder / "gate.entered"));
  drain_node(runtime, NodeId{2});
  CHECK(runtime.call<own_node>({.group = group, .bundle = 1}).get() == NodeId{2});

  const NodeId fresh = runtime.add_node({.cpus = 2});
  CHECK(runtime.call<own_node>({.group = group, .bundle = 0}).get() == fresh);
  CHECK(eventually([&] { return runtime.call<own_node>({.group = group, .bundle = 1}).get() == fresh; }));
  CHECK(runtime.nodes()[1].alive);
  mark(folder / "gate");
  CHECK(running.get() > 0);
  CHECK(eventually([&] { return !runtime.nodes()[1].alive; }));
  CHECK(runtime.call<own_node>({.group = group}).get() == fresh);
}

TEST_CASE("calls that pile up behind a stopped node all arrive, in order, once it goes on") {
  const Runtime runtime = cluster_with({1, 1}, {.tcp = true});
  const auto counter = runtime.spawn<ByteCounter>({.node = NodeId{2}});
  counter.call<&ByteCounter::add>("").get();
  const int node = runtime.nodes()[1].pid;
  freeze(node);
  std::vector<Future<std::size_t>> totals(800);
  for (auto& total : totals) total = counter.call<&ByteCounter::add>(std::string(60'000, 'x'));
  wait(totals, 1, 500ms);
  REQUIRE(kill(node, SIGCONT) == 0);
  std::size_t in_order = 0;
  for (const std::size_t total : get_all(totals)) in_order += total == (in_order + 1) * 60'000 ? 1 : 0;
  CHECK(in_order == totals.size());
}

TEST_CASE("the listings show what runs, what is stored and why a request waits") {
  const ScratchFolder folder;
  const Runtime runtime = cluster_with({1, 0});
  const auto greeter = runtime.spawn<Greeter>({.name = "g", .node = NodeId{2}}, "hi");
  greeter.call<&Greeter::greet>().get();
  const auto stored = runtime.put(make_block());
  const Future<int> running = runtime.call<hold>(folder / "gate");
  REQUIRE(marked(folder / "gate.entered"));
  const auto waiting = runtime.spawn<Greeter>({.cpus = 1}, "later");
  REQUIRE(eventually([&] { return list_allocations(runtime).pending.size() == 1; }));

  CHECK(list_allocations(runtime).pending[0].why == "Held by task hold on node 1 (1 cpu).");
  CHECK(list_allocations(runtime).leases.size() == 2);
  const std::vector<ActorInfo> actors = list_actors(runtime);
  REQUIRE(actors.size() == 2);
  CHECK(
      (actors[0].name == "g" && actors[0].node == NodeId{2} && actors[1].state == ActorInfo::State::Pending));
  CHECK(list_objects(runtime).at(0).bytes == stored.location()->bytes);
  const TaskInfo task = list_tasks(runtime).at(0);
  mark(folder / "gate");
  CHECK((task.name == "hold" && task.pid == running.get()));
}

TEST_CASE("a node's share of its machine respects control groups and Slurm") {
  ScratchFolder root;
  const detail::MachineShare whole = detail::machine_share(root.path());
  root.write("proc/self/cgroup", "0::/slice/job\n4:memory:/old\n");
  root.write("sys/fs/cgroup/slice/cpu.max", "50000 100000\n");
  root.write("sys/fs/cgroup/slice/job/cpu.max", "max 100000\n");
  root.write("sys/fs/cgroup/slice/job/memory.max", "max\n");
  CHECK(detail::machine_share(root.path()).cpus == 0.5);
  CHECK(detail::machine_share(root.path()).memory == whole.memory);
  root.write("sys/fs/cgroup/memory/old/memory.limit_in_bytes", "9000000\n");
  CHECK(detail::machine_share(root.path()).memory == 9'000'000);
  setenv("SLURM_MEM_PER_NODE", "2", 1);
  CHECK(detail::machine_share(root.path()).memory == 2U << 20U);
  unsetenv("SLURM_MEM_PER_NODE");
}

}  // namespace
}  // namespace troupe::testing::standalone
