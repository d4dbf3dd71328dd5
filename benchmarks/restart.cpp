#include <troupe/actors/cluster.hpp>

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <list>
#include <vector>

#include "workloads.hpp"

namespace troupe::bench {
namespace {

constexpr int restart_nodes = 60;
constexpr int restart_actors = 2000;
constexpr int restart_rounds = 5;

int head_pid() {
  for (const int pid : process_tree()) {
    std::string name;
    std::getline(std::ifstream{"/proc/" + std::to_string(pid) + "/comm"}, name);
    if (name == "troupe-head") return pid;
  }
  throw NotFound{"no head is running"};
}

/// From the kill until the head has found an actor by name, and has placed a new one that has answered.
double seconds_to_serve_again(const Runtime& runtime) {
  const int head = head_pid();
  const Stopwatch watch;
  kill(head, SIGKILL);
  require(runtime.find_actor<Counter>("0").has_value(), "a named actor");
  require(runtime.spawn<Counter>().call<&Counter::add>(1).get() == 1, "a new actor");
  const double seconds = watch.seconds();
  require(head_pid() != head, "the head's restart");
  return seconds;
}

std::vector<double> restart_times(const Registry& code, const std::filesystem::path& folder) {
  const NetworkOptions network{.token = folder};
  const NodeOptions node{.cpus = 1, .gpus = std::vector<std::string>{}};
  const Runtime runtime = start_head(code, {.network = network,
                                            .node = node,
                                            .state_folder = folder / "head",
                                            .log = [](const LogRecord& /*record*/) {}});
  std::list<Member> members;
  for (int i = 1; i < restart_nodes; ++i)
    members.emplace_back(code, MemberOptions{runtime.address(), network, node, folder / "members"});

  // Each has a process of its own. Half are named and restartable, and so pause without the head.
  std::vector<Actor<Counter>> actors;
  actors.reserve(restart_actors);
  for (int i = 0; i < restart_actors; ++i) {
    const ActorOptions named{.name = std::to_string(i), .spread = true, .restarts = 1};
    actors.push_back(runtime.spawn<Counter>(i % 2 == 0 ? named : ActorOptions{.spread = true}));
    actors.back().call<&Counter::add>(1).get();
  }

  std::vector<double> seconds;
  for (int round = 1; round <= restart_rounds; ++round) {
    seconds.push_back(seconds_to_serve_again(runtime));
    for (const Actor<Counter>& actor : actors)
      require(actor.call<&Counter::add>(1).get() == round + 1, "an actor's memory");
  }
  require(std::ranges::count_if(runtime.nodes(), &NodeInfo::alive) == restart_nodes, "the live nodes");
  return seconds;
}

}  // namespace

Figures measure_restart(const Registry& code) {
  std::string folder = std::filesystem::temp_directory_path() / "troupe-bench-XXXXXX";
  require(mkdtemp(folder.data()) != nullptr, "a temporary folder");
  std::vector<double> seconds = restart_times(code, folder);
  std::filesystem::remove_all(folder);
  std::ranges::sort(seconds);
  Figures figures;
  figures.add("head_restart_median_s", seconds[seconds.size() / 2]);
  figures.add("head_restart_longest_s", seconds.back());
  return figures;
}

}  // namespace troupe::bench
