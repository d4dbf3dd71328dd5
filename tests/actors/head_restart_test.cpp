// The head's process is killed or frozen while real nodes work.

#include <troupe/actors/cluster.hpp>
#include <troupe/actors/cluster_state.hpp>

#include <unistd.h>

#include <fstream>

#include "actors/harness.hpp"
#include "support/freeze.hpp"

namespace troupe::testing::head_restarts {
namespace {

struct Tally {
  int add(int amount) { return total += amount; }
  [[nodiscard]] int pid() const { return getpid(); }
  int total = 0;
};

const Registration registration{[](Registry& code) {
  code.add_actor<Tally>("restarts.Tally").add<&Tally::add>("add").add<&Tally::pid>("pid");
}};

/// Waits until node 1, whose process is `node`, has a head that runs.
int head_of(int node) {
  std::vector<int> heads;
  REQUIRE(eventually([&] { return !(heads = named_below(node, "troupe-head")).empty(); }));
  return heads.front();
}

void kill_head(int node) {
  const int head = head_of(node);
  REQUIRE(kill(head, SIGKILL) == 0);
  REQUIRE(eventually([&] { return !is_running(head); }));
}

/// A head and a member of two CPUs each, and a program that has joined by the head's port.
struct StandaloneCluster {
  explicit StandaloneCluster(Duration grace = default_head_grace)
      : head{start_head(registered_code(), {.network = {.token = "t"},
                                            .node = {.cpus = 2},
                                            .state_folder = folder / "head",
                                            .log = daemons_log.sink(),
                                            .head_grace = grace})} {}

  ScratchFolder folder;
  CapturedLog daemons_log;
  CapturedLog log;
  Runtime head;
  int first_node = head.nodes().at(0).pid;
  Member member{registered_code(),
                {.head = head.address(),
                 .network = {.token = "t"},
                 .node = {.cpus = 2},
                 .state_folder = folder / "member",
                 .log = daemons_log.sink()}};
  Runtime program = start_cluster({.address = head.address(), .log = log.sink(), .token = "t"});
};

/// Has work of every kind on both nodes while `disturb` runs, and checks that none of it is lost.
void check_work_survives(const Runtime& runtime, const std::function<void()>& disturb) {
  const ScratchFolder folder;
  std::vector<Actor<Tally>> actors;
  std::vector<Future<int>> running;
  for (const NodeId node : {NodeId{1}, NodeId{2}}) {
    actors.push_back(runtime.spawn<Tally>({.node = node}));
    actors.push_back(runtime.spawn<Tally>({.name = "on " + to_string(node), .node = node, .restarts = 1}));
    running.push_back(runtime.call<hold>({.node = node, .retries = 0}, folder / "gate"));
  }
  actors.push_back(runtime.spawn<Tally>({.shared_worker = true}));
  const PlacementGroup group = runtime.reserve({{{.cpus = 0.5}, {.cpus = 0.5}}, GroupStrategy::StrictSpread});
  actors.push_back(runtime.spawn<Tally>({.cpus = 0.5, .group = group}));
  for (const Actor<Tally>& actor : actors) actor.call<&Tally::add>(1).get();
  REQUIRE(marked(folder / "gate.entered", 2));
  const Future<int> waiting = runtime.call<add_one>({.cpus = 1.5, .retries = 0}, 1);
  REQUIRE(eventually([&] { return !list_allocations(runtime).pending.empty(); }));

  disturb();

  for (const Actor<Tally>& actor : actors) CHECK(actor.call<&Tally::add>(1).get() == 2);
  CHECK(runtime.find_actor<Tally>("on 2").value().call<&Tally::add>(1).get() == 3);
  CHECK(runtime.call<own_node>({.cpus = 0.5, .group = group}).get() != NodeId{});
  CHECK_FALSE(waiting.ready());
  mark(folder / "gate");
  get_all(running);
  CHECK(marks(folder / "gate.entered") == 2);
  CHECK(waiting.get() == 2);
  CHECK(std::ranges::count_if(runtime.nodes(), &NodeInfo::alive) == 2);
  CHECK(runtime.nodes().size() == 2);
}

TEST_CASE("an embedded head that is killed comes back, and no work is lost", "[HEAD-1][HEAD-2]") {
  const Runtime runtime = cluster_with({2, 2});
  const int node = runtime.nodes().at(0).pid;
  check_work_survives(runtime, [&] {
    for (int kills = 0; kills < 3; ++kills) kill_head(node);
  });
}

TEST_CASE("a standalone head that is killed comes back on its port, and no work is lost",
          "[HEAD-1][HEAD-2]") {
  const StandaloneCluster cluster;
  check_work_survives(cluster.program, [&] { kill_head(cluster.first_node); });
  kill_head(cluster.first_node);
  CHECK(start_cluster({.address = cluster.head.address(), .token = "t"}).call<add_one>(1).get() == 2);
}

TEST_CASE("a head restarts although its archive cannot be opened just then", "[ARCHIVE-1]") {
  StandaloneCluster cluster;
  const std::filesystem::path state = cluster.folder / "head";
  std::filesystem::rename(state / "actors.db", state / "aside");
  std::filesystem::create_directory(state / "actors.db");
  kill_head(cluster.first_node);
  CHECK(cluster.program.spawn<Tally>({.name = "kept", .detached = true}).call<&Tally::add>(1).get() == 1);
  cluster.log.await("'kept' will not survive if");
}

TEST_CASE("a head that stalls for longer than a node may be silent costs nothing") {
  const bool with_its_node = GENERATE(false, true);
  const StandaloneCluster cluster;
  std::vector frozen{head_of(cluster.first_node)};
  if (with_its_node) frozen.push_back(cluster.first_node);
  check_work_survives(cluster.head, [&] {
    for (const int pid : frozen) freeze(pid);
    cluster.head.sleep(12s);  // The fault itself.
    for (const int pid : frozen) kill(pid, SIGCONT);
  });
}

TEST_CASE("without the head, calls go on, placement waits and says why, and named actors pause",
          "[ACTOR-1]") {
  StandaloneCluster cluster;
  const Runtime& program = cluster.program;
  const auto plain = program.spawn<Tally>({.node = NodeId{2}});
  const auto named = program.spawn<Tally>({.name = "named", .node = NodeId{2}});
  const int named_pid = named.call<&Tally::pid>().get();
  plain.call<&Tally::add>(1).get();

  const int head = head_of(cluster.first_node);
  freeze(head);
  const Future<int> unplaced = program.call<add_one>(1);
  cluster.log.await("the head is silent");
  REQUIRE(eventually([&] { return has_stopped(named_pid); }));
  const Future<int> paused = named.call<&Tally::add>(5);
  CHECK(plain.call<&Tally::add>(1).get() == 2);
  CHECK_FALSE(unplaced.ready());
  CHECK_FALSE(paused.ready());

  kill(head, GENERATE(SIGCONT, SIGKILL));
  CHECK(unplaced.get() == 2);
  CHECK(paused.get() == 5);
  CHECK(named.call<&Tally::pid>().get() == named_pid);
  cluster.log.await("the head answers again");
}

TEST_CASE("what ends while the head is away is dealt with once it is back") {
  const Runtime runtime = cluster_with({1, 1, 1});
  const auto restartable = runtime.spawn<Tally>({.node = NodeId{2}, .restarts = 1});
  const auto doomed = runtime.spawn<Tally>({.node = NodeId{3}});
  const int worker = restartable.call<&Tally::pid>().get();
  doomed.call<&Tally::add>(1).get();
  const std::vector<NodeInfo> nodes = runtime.nodes();

  freeze(head_of(nodes[0].pid));
  kill(worker, SIGKILL);
  kill(nodes[2].pid, SIGKILL);
  REQUIRE(eventually([&] { return !is_running(worker) && !is_running(nodes[2].pid); }));
  kill_head(nodes[0].pid);
  CHECK(restartable.call<&Tally::pid>({.retries = 1}).get() != worker);
  CHECK_THAT(doomed.death().get(), Contains("node 3 was lost"));
}

TEST_CASE("a head that is killed again and again under load loses no request", "[HEAD-1][HEAD-2][HEAD-3]") {
  const Runtime runtime = cluster_with({1, 1});
  const int node = runtime.nodes().at(0).pid;
  std::vector<Actor<Tally>> actors;
  std::vector<Future<int>> totals;
  for (int round = 0; round < 4; ++round) {
    for (int i = 0; i < 2500; ++i)
      totals.push_back(
          actors.emplace_back(runtime.spawn<Tally>({.shared_worker = true})).call<&Tally::add>(1));
    totals[totals.size() - 2000].get();
    kill_head(node);
  }
  CHECK(std::ranges::count(get_all(totals), 1) == 10'000);
  actors.clear();
  CHECK(eventually([&] { return list_actors(runtime).empty(); }));
}

TEST_CASE("with no grace, the head's death ends the cluster") {
  const ScratchFolder folder;
  const Runtime runtime = cluster_with({1, 1}, {.head_grace = 0s});
  const Future<int> unfinished = runtime.call<hold>({.node = NodeId{2}}, folder / "gate");
  const std::vector<NodeInfo> nodes = runtime.nodes();
  kill_head(nodes[0].pid);
  CHECK_THAT(message_of<Disconnected>([&] { unfinished.get(); }),
             Contains("the head was killed by signal 9"));
  CHECK(eventually([&] { return !is_running(nodes[0].pid) && !is_running(nodes[1].pid); }));
}

TEST_CASE("once the grace is over, the error says that the head was silent") {
  const Runtime runtime = cluster_with({1}, {.head_grace = 12s});
  freeze(head_of(runtime.nodes().at(0).pid));
  CHECK_THAT(message_of<Disconnected>([&] { runtime.call<add_one>(1).get(); }),
             Contains("the head was silent for 12 s"));
}

TEST_CASE("a member does not wait for a head that has been stopped") {
  StandaloneCluster cluster;
  const int member = cluster.head.nodes().at(1).pid;
  cluster.program.shutdown();
  cluster.head.shutdown();
  CHECK(eventually([&] { return !is_running(member); }));
}

TEST_CASE("a grace that cannot apply is refused") {
  const auto refusal = [](const StartOptions& options) {
    return message_of<InvalidArgument>([&] { start_cluster(options); });
  };
  CHECK_THAT(refusal({.head_grace = -1s}), Contains("`head_grace` is negative"));
  CHECK_THAT(refusal({.worker_threads = true, .head_grace = 1s}), Contains("`head_grace` cannot be set"));
  CHECK_THAT(refusal({.address = "/a/socket", .head_grace = 1s}), Contains("describe an embedded cluster"));
}

}  // namespace
}  // namespace troupe::testing::head_restarts
