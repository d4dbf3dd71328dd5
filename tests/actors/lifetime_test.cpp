#include <unistd.h>

#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>
#include <set>

#include "actors/harness.hpp"

namespace troupe::testing::lifetime {
namespace {

void speak(int lines) {
  for (int i = 0; i < lines; ++i) std::cout << "line " << i << '\n';
  std::cerr << "and a complaint\n";
}

std::string wrapper_variable() {
  const char* value = std::getenv("WRAPPED");
  return value != nullptr ? value : "";
}

struct Point {
  double x = 0;
  double y = 0;
  MSGPACK_DEFINE(x, y)
};

/// other_program.cpp has a class of this name whose Point differs.
struct Plotter {
  int plot(const std::vector<Point>& points) const { return static_cast<int>(points.size()); }
  void say() const { std::cout << "plotting" << std::flush; }
};

const Registration registration{[](Registry& code) {
  code.add<speak>("a \"quoted\" speak").add<wrapper_variable>("wrapper_variable");
  code.add_actor<Plotter>("Plotter").add<&Plotter::plot>("plot").add<&Plotter::say>("say");
}};

std::set<std::string> descriptors_of(int pid) {
  std::set<std::string> targets;
  std::error_code gone;
  for (const auto& entry :
       std::filesystem::directory_iterator{"/proc/" + std::to_string(pid) + "/fd", gone}) {
    targets.insert(std::filesystem::read_symlink(entry.path(), gone));
  }
  return targets;
}

int tcp_sockets_below(int root) {
  std::set<std::string> open;
  for (const int pid : descendants_of(root)) open.merge(descriptors_of(pid));
  int count = 0;
  for (const char* table : {"/proc/net/tcp", "/proc/net/tcp6"}) {
    std::ifstream rows{table};
    for (std::string row; std::getline(rows, row);) {
      std::istringstream words{row};
      std::string inode;
      for (int column = 0; column < 10; ++column) words >> inode;
      count += open.contains("socket:[" + inode + "]") ? 1 : 0;
    }
  }
  return count;
}

TEST_CASE("workers' output reaches the driver whole, in order and tagged") {
  CapturedLog log;
  Runtime runtime = cluster_with({1, 1}, {.log = log.sink()});
  const int pid = runtime.call<own_pid>({.node = NodeId{2}}).get();
  runtime.call<speak>({.node = NodeId{2}}, 100'000).get();
  const auto plotter = runtime.spawn<Plotter>({.node = NodeId{1}});
  plotter.call<&Plotter::say>().get();
  runtime.shutdown();

  int in_order = 0;
  for (const LogRecord& record : log.records())
    in_order += record.text == "line " + std::to_string(in_order) ? 1 : 0;
  CHECK(in_order == 100'000);
  CHECK(log.await("line 0").source == "worker pid=" + std::to_string(pid) + " node=2");
  CHECK(log.await("complaint").kind == LogRecord::Kind::Stderr);
  CHECK_THAT(log.await("plotting").source, Catch::StartsWith("Plotter pid="));
}

TEST_CASE("a timeline has every call, as trace events") {
  const ScratchFolder folder;
  {
    const Runtime runtime = cluster_with({1, 1}, {.timeline = folder / "trace.json"});
    for (int i = 0; i < 4; ++i) runtime.call<speak>({.spread = true}, 0).get();
  }
  std::multiset<int> nodes;
  for (const auto& event : nlohmann::json::parse(std::ifstream{folder / "trace.json"})) {
    if (event.at("ph") != "X") continue;
    CHECK(event.at("name") == "a \"quoted\" speak");
    CHECK((event.at("ts") > 0 && event.at("dur") > 0));
    nodes.insert(event.at("pid").get<int>());
  }
  CHECK(nodes == std::multiset{1, 1, 2, 2});
  CHECK_THROWS_AS(cluster_with({1}, {.timeline = folder / "missing/trace.json"}), NotFound);
}

TEST_CASE("an embedded cluster opens no TCP port, is private, and leaves nothing") {
  const std::set<std::string> descriptors_before = descriptors_of(getpid());
  std::filesystem::path folder;
  Future<int> finished;
  Future<int> unfinished;
  {
    const ScratchFolder scratch;
    Runtime runtime = cluster_with({1, 1});
    finished = runtime.call<add_one>({.node = NodeId{2}}, 1);
    finished.get();
    unfinished = runtime.call<hold>(scratch / "gate").then([](int pid) { return pid; });
    REQUIRE(marked(scratch / "gate.entered"));
    folder = std::filesystem::read_symlink(runtime.address()).parent_path();
    CHECK(std::filesystem::status(folder).permissions() == std::filesystem::perms::owner_all);
    CHECK(tcp_sockets_below(getpid()) == 0);
    runtime.shutdown();
    CHECK_THROWS_AS(runtime.call<add_one>(1), Disconnected);
  }
  CHECK(finished.get() == 2);
  CHECK_THROWS_AS(unfinished.get(), Disconnected);
  CHECK(descendants_of(getpid()).empty());
  CHECK_FALSE(std::filesystem::exists(folder));
  CHECK(descriptors_of(getpid()) == descriptors_before);

  const Runtime over_tcp = cluster_with({1, 1}, {.tcp = true});
  CHECK(tcp_sockets_below(getpid()) > 0);
}

TEST_CASE("a driver that is interrupted or killed leaves no process and no file") {
  const ScratchFolder folder;
  std::filesystem::create_directory(folder / "tmp");
  detail::Spawn spawn = other_program({"hang", folder / "busy"});
  spawn.set_variable("TMPDIR", (folder / "tmp").string());
  const detail::Child driver{spawn};
  REQUIRE(marked(folder / "busy"));
  const std::vector<int> cluster = descendants_of(driver.pid());
  CHECK(cluster.size() == 4);
  CHECK_FALSE(std::filesystem::is_empty(folder / "tmp"));
  kill(driver.pid(), GENERATE(SIGINT, SIGKILL));
  CHECK(eventually([&] { return std::ranges::none_of(cluster, is_running); }));
  CHECK(std::filesystem::is_empty(folder / "tmp"));
}

TEST_CASE("when the head's node is lost, calls fail") {
  const ScratchFolder folder;
  const Runtime runtime = cluster_with({1, 1});
  const Future<int> unfinished = runtime.call<hold>({.node = NodeId{2}}, folder / "gate");
  signal_node(runtime, NodeId{1}, SIGKILL);
  CHECK_THAT(message_of<Disconnected>([&] { unfinished.get(); }), Contains("node 1"));
  CHECK_THROWS_AS(runtime.call<add_one>(1), Disconnected);
}

TEST_CASE("a call between two builds whose types differ is refused, naming both") {
  const Runtime runtime = cluster_with({1});
  detail::Spawn spawn = other_program({"plotter"});
  spawn.set_variable("TROUPE_ADDRESS", runtime.address());
  detail::Child other{spawn};
  REQUIRE(other.await_exit(30'000));
  REQUIRE(other.finish() == "exited with status 0");

  const Actor<Plotter> plotter = runtime.find_actor<Plotter>("plotter").value();
  CHECK_THAT(message_of<TypeMismatch>([&] { plotter.call<&Plotter::plot>(std::vector<Point>(2)).get(); }),
             Contains("Point is {double, double}") && Contains("Point is {int, int}") &&
                 Contains("cluster-test") && Contains("other-program"));
  CHECK_THAT(message_of<Unregistered>([&] { plotter.call<&Plotter::say>().get(); }), Contains("Plotter.say"));
}

TEST_CASE("workers run under a prefix, and a start that goes wrong says why") {
  CHECK(cluster_with({1}, {.worker_prefix = {"env", "WRAPPED=yes"}}).call<wrapper_variable>().get() == "yes");
  const auto failure_under = [](const std::string& command) {
    return message_of<Error>([&] { cluster_with({1}, {.worker_prefix = {command}}).call<add_one>(1).get(); });
  };
  CHECK_THAT(failure_under("false"), Contains("ended as it started") && Contains("status 1"));
  CHECK_THAT(failure_under("no-such-debugger"), Contains("cannot start no-such-debugger"));

  const auto refusal = [](const StartOptions& options) {
    return message_of<Error>([&] { start_cluster(options); });
  };
  CHECK_THAT(refusal({.nodes = 0}), Contains("`nodes` is 0"));
  CHECK_THAT(refusal({.nodes = 3, .node_options = {{}, {}}}), Contains("`node_options` has 2"));
  CHECK_THAT(refusal({.nodes = 2, .node_options = {{.gpus = std::vector<std::string>{"GPU-a"}}}}),
             Contains("GPU-a twice"));
  CHECK_THAT(refusal({.node_options = {{.spill_folder = "/no/such/folder"}}}), Contains("/no/such/folder"));
  CHECK_THAT(refusal({.address = "/no/such/socket"}), Contains("cannot connect to /no/such/socket"));
  CHECK_THAT(refusal({.address = "/no/such/socket", .nodes = 2}), Contains("describe an embedded cluster"));
  CHECK(descendants_of(getpid()).empty());
}

}  // namespace
}  // namespace troupe::testing::lifetime
