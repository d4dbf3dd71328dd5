#include <cstdlib>
#include <deque>
#include <set>

#include "actors/harness.hpp"

namespace troupe::testing::placement {
namespace {

using Bytes = std::vector<std::uint8_t>;

Bytes make_bytes(std::size_t size) { return Bytes(size); }
NodeId node_given(Context& context, const Bytes& /*first*/, const Bytes& /*second*/) {
  return context.node();
}

std::string visible_gpus(Context& context) {
  std::string granted;
  for (const std::string& uuid : context.gpus()) granted += (granted.empty() ? "" : ",") + uuid;
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  return visible != nullptr && visible == granted ? granted : "the variable and the grant differ";
}

int lose_device(const std::string& runs) {
  mark(runs);
  throw DeviceLost{"an illegal address"};
}

void leave_gpu_task_behind(Context& context, const std::string& gate) {
  context.call<hold>({.gpus = 1}, gate);
}

struct Holder {
  std::string gpus(Context& context) const { return visible_gpus(context); }
  NodeId node(Context& context) const { return context.node(); }
  std::string run_gpu_task(Context& context) const { return context.call<visible_gpus>({.gpus = 1}).get(); }
  void crash() const { die(); }
  void start_gpu_task(Context& context, const std::string& gate) const {
    leave_gpu_task_behind(context, gate);
  }
};

const Registration registration{[](Registry& code) {
  code.add<make_bytes>("make_bytes").add<node_given>("node_given");
  code.add<visible_gpus>("visible_gpus").add<lose_device>("lose_device");
  code.add_actor<Holder>("Holder")
      .add<&Holder::gpus>("gpus")
      .add<&Holder::node>("node")
      .add<&Holder::run_gpu_task>("run_gpu_task")
      .add<&Holder::crash>("crash")
      .add<&Holder::start_gpu_task>("start_gpu_task");
  code.add<leave_gpu_task_behind>("leave_gpu_task_behind");
}};

Runtime cluster_with_gpus(std::vector<std::string> gpus, StartOptions options = {}) {
  options.node_options = {{.gpus = std::move(gpus)}};
  return cluster_with({4}, std::move(options));
}

bool all_comes_back(const Runtime& runtime) {
  return eventually([&] {
    return std::ranges::all_of(
        runtime.nodes(), [](const NodeInfo& node) { return !node.alive || node.available == node.capacity; });
  });
}

TEST_CASE("work goes where its resources, labels and affinity say", "[LEASE-1]") {
  const Runtime runtime =
      cluster_with({1, 1, 2}, {.node_options = {{.memory = 1000},
                                                {.memory = 5000, .labels = {{"zone", "b"}}},
                                                {.memory = 1000, .resources = {{"tape", 1}}}}});
  CHECK(runtime.call<own_node>().get() == NodeId{1});
  CHECK(runtime.call<own_node>({.cpus = 2}).get() == NodeId{3});
  CHECK(runtime.call<own_node>({.memory = 2000}).get() == NodeId{2});
  CHECK(runtime.call<own_node>({.resources = {{"tape", 0.5}}}).get() == NodeId{3});
  CHECK(runtime.call<own_node>({.labels = {{"zone", "b"}}}).get() == NodeId{2});
  CHECK(all_comes_back(runtime));
  std::set<NodeId> spread;
  for (int i = 0; i < 3; ++i) spread.insert(runtime.call<own_node>({.spread = true}).get());
  CHECK(spread.size() == 3);
}

TEST_CASE("a request that no node can meet fails or warns, naming the resource") {
  CapturedLog log;
  Runtime runtime = cluster_with({1}, {.log = log.sink()});
  const auto refusal = [&](const CallOptions& options) {
    return message_of<Unschedulable>([&] { runtime.call<own_node>(options).get(); });
  };
  CHECK_THAT(refusal({.resources = {{"tape", 1}}}), Contains("own_node") && Contains("lacks tape"));
  CHECK_THAT(refusal({.labels = {{"zone", "z"}}}), Contains("zone=z"));
  CHECK_THAT(refusal({.node = NodeId{9}}), Contains("node 9"));

  const Future<NodeId> patient = runtime.call<own_node>({.resources = {{"tape", 1}}, .wait_for_nodes = true});
  CHECK_THAT(log.await("waits for a node").text, Contains("own_node") && Contains("tape"));
  const NodeId added = runtime.add_node({.resources = {{"tape", 1}}});
  CHECK(patient.get() == added);
}

TEST_CASE("a busy caller's leases are recalled for a larger request") {
  const Runtime runtime = cluster_with({2});

  std::deque<Future<int>> backlog;
  Future<NodeId> later;
  for (int i = 0; !later.valid() || !later.ready(); ++i) {
    backlog.push_back(runtime.call<add_one>(i));
    if (i == 5000) later = runtime.spawn<Holder>({.cpus = 2}).call<&Holder::node>();
    if (backlog.size() < 2000) continue;
    backlog.front().get();
    backlog.pop_front();
  }
  CHECK(later.get() == NodeId{1});
  CHECK(backlog.back().get() > 5000);
}

TEST_CASE("with locality, a task goes to most of its bytes unless that node is full or dead") {
  const Runtime runtime = cluster_with({1, 1, 1});
  const Future<Bytes> lesser = runtime.call<make_bytes>({.node = NodeId{2}}, 200'000);
  const Future<Bytes> greater = runtime.call<make_bytes>({.node = NodeId{3}}, 300'000);
  const auto last_reason = [&] { return runtime.placements().back().reason; };
  CHECK(runtime.call<node_given>(lesser, greater).get() == NodeId{3});
  CHECK(last_reason() == PlacementReason::Locality);
  CHECK(runtime.call<node_given>({.locality = false}, lesser, greater).get() == NodeId{1});
  CHECK(last_reason() == PlacementReason::CallersNode);

  const auto fiber_call = runtime.spawn<Holder>({.cpus = 1, .node = NodeId{3}});
  fiber_call.call<&Holder::node>().get();
  CHECK(runtime.call<node_given>(lesser, greater).get() != NodeId{3});
  CHECK(last_reason() == PlacementReason::DataNodeFull);

  kill_node(runtime, NodeId{3});
  CHECK_THROWS_AS(runtime.call<node_given>(lesser, greater).get(),
                  Unschedulable);  // Its recipe names node 3.
  CHECK(std::ranges::count(runtime.placements(), PlacementReason::DataNodeDead, &PlacementDecision::reason) >
        0);
}

TEST_CASE("without locality, the decision is the same wherever the data is", "[PLACE-1]") {
  const Runtime runtime = cluster_with({1, 1, 1}, {.locality = false});
  const Future<Bytes> data = runtime.call<make_bytes>({.node = GENERATE(NodeId{2}, NodeId{3})}, 300'000);
  CHECK(runtime.call<node_given>(data, data).get() == NodeId{1});
  CHECK(runtime.placements().back().reason == PlacementReason::CallersNode);
  CHECK_THAT(message_of<InvalidArgument>([&] { runtime.call<node_given>({.locality = true}, data, data); }),
             Contains("off"));
}

TEST_CASE("a placement group is reserved whole, used, and given back", "[GROUP-1][LEASE-1]") {
  const Runtime runtime = cluster_with({2, 2});
  const auto nodes_for = [&](std::size_t count, GroupStrategy strategy) {
    const std::vector<NodeId> nodes =
        runtime.reserve({std::vector<Resources>(count, {.cpus = 1}), strategy}).ready().get();
    return std::set(nodes.begin(), nodes.end()).size();
  };
  CHECK(nodes_for(2, GroupStrategy::StrictPack) == 1);
  CHECK(nodes_for(2, GroupStrategy::StrictSpread) == 2);
  CHECK(nodes_for(3, GroupStrategy::Pack) == 2);
  CHECK(nodes_for(4, GroupStrategy::Spread) == 2);
  CHECK_THROWS_AS(nodes_for(3, GroupStrategy::StrictPack), Unschedulable);
  CHECK_THROWS_AS(nodes_for(3, GroupStrategy::StrictSpread), Unschedulable);
  {
    auto first = runtime.reserve({{{.cpus = 2}, {.cpus = 1}}, GroupStrategy::StrictSpread});
    const std::vector<NodeId> homes = first.ready().get();
    CHECK(runtime.call<own_node>({.group = first, .bundle = 1}).get() == homes[1]);
    CHECK(runtime.spawn<Holder>({.cpus = 2, .group = first}).call<&Holder::node>().get() == homes[0]);
    CHECK_THAT(message_of<Unschedulable>(
                   [&] { runtime.call<own_node>({.cpus = 2, .group = first, .bundle = 1}).get(); }),
               Contains("bundle 1 lacks cpus"));

    const auto second = runtime.reserve({{{.cpus = 1}, {.cpus = 1}}});
    const Future<NodeId> in_second = runtime.call<own_node>({.group = second});
    CHECK(runtime.nodes()[0].available.cpus + runtime.nodes()[1].available.cpus == 1);
    CHECK_FALSE(second.ready().ready());
    first = {};
    CHECK(std::ranges::count(second.ready().get(), in_second.get()) > 0);
  }
  CHECK(all_comes_back(runtime));
}

TEST_CASE("a bundle moves when its node is lost", "[GROUP-1]") {
  Runtime runtime = cluster_with({0, 1});
  const auto group = runtime.reserve({{{.cpus = 1}}});
  CHECK(runtime.call<own_node>({.group = group}).get() == NodeId{2});
  runtime.add_node({.cpus = 1});
  kill_node(runtime, NodeId{2});
  CHECK(runtime.call<own_node>({.group = group}).get() == NodeId{3});
}

TEST_CASE("GPUs are granted by UUID, whole or in fractions, and unseen otherwise", "[GPU-1]") {
  const Runtime runtime = cluster_with_gpus({"GPU-a", "GPU-b"});
  CHECK(runtime.call<visible_gpus>().get().empty());
  CHECK(runtime.spawn<Holder>().call<&Holder::gpus>().get().empty());
  CHECK(runtime.call<visible_gpus>({.gpus = 2}).get() == "GPU-a,GPU-b");
  CHECK_THAT(message_of<Unschedulable>([&] { runtime.call<visible_gpus>({.gpus = 3}).get(); }),
             Contains("lacks gpus"));

  const auto spawn = [&](double gpus) { return runtime.spawn<Holder>({.gpus = gpus}); };
  const std::vector holders{spawn(0.5), spawn(0.25), spawn(0.75)};
  CHECK(holders[0].call<&Holder::gpus>().get() == "GPU-a");
  CHECK(holders[1].call<&Holder::gpus>().get() == "GPU-a");
  CHECK(holders[2].call<&Holder::gpus>().get() == "GPU-b");

  // A quarter is free on each GPU, which makes no half.
  const Future<std::string> half = spawn(0.5).call<&Holder::gpus>();
  CHECK(runtime.nodes()[0].available.gpus == 0.5);
  CHECK_FALSE(half.ready());
  holders[2].call<&Holder::crash>();
  CHECK(half.get() == "GPU-b");
}

TEST_CASE("a sticky CUDA error replaces the worker, and its GPU comes back", "[GPU-1]") {
  const ScratchFolder folder;
  const Runtime runtime = cluster_with_gpus({"GPU-a"});
  const int before = runtime.call<own_pid>({.gpus = 1}).get();
  CHECK_THAT(message_of<DeviceLost>([&] { runtime.call<lose_device>({.gpus = 1}, folder / "runs").get(); }),
             Contains("illegal address"));
  CHECK(runtime.call<own_pid>({.gpus = 1}).get() != before);
  CHECK_FALSE(is_running(before));
  CHECK(marks(folder / "runs") == 1);
  CHECK(all_comes_back(runtime));
}

TEST_CASE("a GPU comes back from a task that has left a call behind, and from an orphan", "[GPU-1]") {
  const ScratchFolder folder;
  const Runtime runtime = cluster_with_gpus({"GPU-a"});
  runtime.call<leave_gpu_task_behind>({.gpus = 1}, folder / "child").get();
  REQUIRE(marked(folder / "child.entered"));
  mark(folder / "child");

  const auto caller = runtime.spawn<Holder>();
  caller.call<&Holder::start_gpu_task>(folder / "orphan");
  REQUIRE(marked(folder / "orphan.entered"));
  caller.kill();
  CHECK(runtime.call<visible_gpus>({.gpus = 1}).get(20s) == "GPU-a");
}

TEST_CASE("a stored result does not keep its placement group") {
  const Runtime runtime = cluster_with({1});
  const Future<Bytes> stored = runtime.call<make_bytes>({.group = runtime.reserve({{{.cpus = 1}}})}, 200'000);
  stored.get();
  CHECK(all_comes_back(runtime));
}

TEST_CASE("actors that hold every GPU while waiting for a GPU task get the waiting message") {
  CapturedLog log;
  const Runtime runtime = cluster_with_gpus({"GPU-a", "GPU-b"}, {.log = log.sink(), .warn_after = 300ms});
  const std::vector holders{runtime.spawn<Holder>({.gpus = 1}), runtime.spawn<Holder>({.gpus = 1})};
  const std::string freed = holders[1].call<&Holder::gpus>().get();
  const Future<std::string> stuck = holders[0].call<&Holder::run_gpu_task>();
  CHECK_THAT(log.await("visible_gpus has waited").text,
             Contains("1 gpu") && !Contains("1 gpus") && Contains("Held by 2 x actor Holder on node 1"));
  holders[1].kill();
  CHECK(stuck.get() == freed);
}

}  // namespace
}  // namespace troupe::testing::placement
