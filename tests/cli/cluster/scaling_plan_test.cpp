// The autoscaler's config, memory and decisions, with no cluster.

#include "cluster/autoscaler/fleet.hpp"

#include <troupe/runtime/error.hpp>

#include <catch2/catch.hpp>

#include <random>

namespace troupe::cli {
namespace {

using namespace std::chrono_literals;
using MachineStage = MachineView::Stage;
using TypeNames = std::vector<std::string>;

AutoscalerConfig three_types() {
  return parse_autoscaler_config(R"(
    provider = "slurm"
    idle_timeout = 60
    node_types.big = { cpus = 16, max = 2, labels = { disk = "fast" } }
    node_types.gpu = { cpus = 8, gpus = 4, max = 3 }
    node_types.small = { cpus = 4, max = 3 })",
                                 "/scale.toml");
}

detail::WaitingDemand asking(Resources need, Labels labels = {}) {
  return {.what = "work", .bundles = {std::move(need)}, .labels = std::move(labels), .waited = 5s};
}

TypeNames starts_of(const ScalingPlan& plan) {
  TypeNames types;
  for (const ScalingPlan::Start& start : plan.starts) types.push_back(start.type);
  return types;
}

TypeNames starts_for(std::vector<detail::WaitingDemand> waiting, ScalingSnapshot snapshot = {}) {
  snapshot.demand.waiting = std::move(waiting);
  return starts_of(plan_scaling(three_types(), snapshot));
}

TEST_CASE("requests are packed onto the smallest types that suit them") {
  CHECK(starts_for(std::vector(5, asking({.cpus = 1}))) == TypeNames{"small", "small"});
  CHECK(starts_for({asking({.cpus = 6})}) == TypeNames{"big"});
  CHECK(starts_for({asking({.cpus = 1}, {{"disk", "fast"}})}) == TypeNames{"big"});
  CHECK(starts_for({asking({.gpus = 1}), asking({.cpus = 2})}) == TypeNames{"gpu"});
  CHECK(starts_for({{.bundles = {{.cpus = 1}}, .waited = 10ms}}).empty());
  CHECK(starts_for({asking({.cpus = 1})}, {.pauses = {{"small", 5s}}}) == TypeNames{"big"});

  const ScalingPlan full =
      plan_scaling(three_types(), {.demand = {.waiting = std::vector(100, asking({.cpus = 1}))}});
  CHECK(starts_of(full) == TypeNames{"small", "small", "small", "big", "big"});
  CHECK(full.notes ==
        TypeNames{"work waits for 1 cpu, but small is at its maximum of 3, and big is at its maximum of 2."});
}

TEST_CASE(
    "a placement group gets nodes for all its bundles or for none, and keeps the idle ones that it needs") {
  const auto group = [](std::size_t bundles, GroupStrategy strategy) {
    return detail::WaitingDemand{"a group", std::vector(bundles, Resources{.gpus = 2}), strategy, {}, 5s};
  };
  CHECK(starts_for({group(3, GroupStrategy::Pack)}).size() == 2);
  CHECK(starts_for({group(3, GroupStrategy::StrictSpread)}).size() == 3);
  CHECK(starts_for({group(4, GroupStrategy::StrictSpread)}).empty());
  CHECK(starts_for({group(3, GroupStrategy::StrictPack)}).empty());

  ScalingSnapshot snapshot{.machines = {{"one", "gpu", MachineStage::Serving, {}, false, "", NodeId{2}, 1h}},
                           .demand = {{{{.id = NodeId{2}, .available = {.cpus = 8, .gpus = 4}}}}}};
  CHECK(plan_scaling(three_types(), snapshot).drains.size() == 1);
  snapshot.demand.waiting = {group(4, GroupStrategy::Pack)};
  const ScalingPlan plan = plan_scaling(three_types(), snapshot);
  CHECK(plan.drains.empty());
  CHECK(plan.starts.size() == 1);
}

TEST_CASE("a group gets the nodes that the scheduler would need for it") {
  const auto spread = [](std::size_t bundles) {
    return detail::WaitingDemand{
        "a group", std::vector(bundles, Resources{.cpus = 1}), GroupStrategy::StrictSpread, {}, 5s};
  };
  CHECK(starts_for({spread(6)}) == TypeNames{"small", "small", "small", "big", "big", "gpu"});
  CHECK(
      starts_for({{"a group", std::vector(5, Resources{.gpus = 0.6}), GroupStrategy::Pack, {}, 5s}}).size() ==
      2);

  const ScalingSnapshot survivor{.demand = {{{{.id = NodeId{2}, .available = {.cpus = 3}}}}}};
  detail::WaitingDemand rest = spread(1);
  CHECK(starts_for({rest}, survivor).empty());
  rest.kept_nodes = {NodeId{2}};
  CHECK(starts_for({rest}, survivor) == TypeNames{"small"});
}

ScalingSnapshot random_snapshot(const AutoscalerConfig& config, std::mt19937& random) {
  ScalingSnapshot snapshot;
  for (const NodeType& type : config.types) {
    for (auto left = random() % (type.max + 1); left > 0; --left) {
      const NodeId node{static_cast<std::uint32_t>(snapshot.machines.size() + 2)};
      MachineView& machine = snapshot.machines.emplace_back(
          MachineView{to_string(node), type.name, static_cast<MachineStage>(random() % 6),
                      1min * (random() % 20), random() % 4 == 0, "", node});
      if (random() % 2 == 0) machine.idle_for = 1s * (random() % 120);
    }
  }
  for (auto left = random() % 8; left > 0; --left)
    snapshot.demand.waiting.push_back(
        asking({.cpus = 1.0 + (random() % 10), .gpus = random() % 3 == 0 ? 1.0 : 0.0}));
  return snapshot;
}

TEST_CASE("no plan breaks a bound, removes a live node, or starts twice for one request",
          "[SCALE-1][SCALE-2][SCALE-3]") {
  std::size_t starts = 0;
  std::size_t drains = 0;
  for (unsigned seed = 0; seed < 500; ++seed) {
    CAPTURE(seed);
    std::mt19937 random{seed};
    AutoscalerConfig config = three_types();
    for (NodeType& type : config.types) type.min = random() % 2;
    ScalingSnapshot snapshot = random_snapshot(config, random);
    const ScalingPlan plan = plan_scaling(config, snapshot);
    const auto machine = [&](const std::string& id) {
      return std::ranges::find(snapshot.machines, id, &MachineView::id);
    };
    for (const auto& removal : plan.removals) {
      REQUIRE(machine(removal.machine)->stage != MachineStage::Serving);
      REQUIRE(machine(removal.machine)->stage != MachineStage::Draining);
    }
    for (const auto& drain : plan.drains) {
      MachineView& drained = *machine(to_string(drain.node));
      REQUIRE(drained.idle_for >= config.idle_timeout);
      drained.stage = MachineStage::Draining;
      const auto serves = [&](const MachineView& other) {
        return other.type == drained.type && other.stage == MachineStage::Serving;
      };
      REQUIRE(std::ranges::count_if(snapshot.machines, serves) >=
              std::ranges::find(config.types, drained.type, &NodeType::name)->min);
    }
    for (const auto& start : plan.starts) snapshot.machines.push_back({"new", start.type});
    for (const NodeType& type : config.types)
      REQUIRE(std::ranges::count(snapshot.machines, type.name, &MachineView::type) <= type.max);
    REQUIRE(plan_scaling(config, snapshot).starts.empty());
    starts += plan.starts.size();
    drains += plan.drains.size();
  }
  CHECK(starts > 100);
  CHECK(drains > 20);
}

TEST_CASE("the pause after a machine has not come doubles up to ten minutes, and a success ends it") {
  Fleet fleet{"c"};
  Fleet::Time now{1h};
  std::vector<Duration> pauses;
  for (int failure = 0; failure < 8; ++failure) {
    pauses.push_back(fleet.on_failure("small", now));
    CHECK(fleet.on_failure("small", now) == pauses.back());
    now += pauses.back();
  }
  CHECK(pauses == std::vector<Duration>{10s, 20s, 40s, 80s, 160s, 320s, 600s, 600s});
  fleet.on_success("small");
  CHECK(fleet.on_failure("small", now) == 10s);
}

TEST_CASE("only this cluster's machines count, and a lease between two looks makes a node busy") {
  Fleet fleet{"c"};
  const Fleet::Time start{1h};
  fleet.on_listed({{"c-two-words-0a0b0c"}, {"other-small-0a0b0c"}, {"c-"}}, start);
  REQUIRE(fleet.machines(start).size() == 1);
  CHECK(fleet.machines(start)[0].type == "two-words");
  detail::NodeLoad node{{.id = NodeId{2}, .labels = {{detail::machine_label, "c-two-words-0a0b0c"}}}};
  fleet.on_nodes({node}, start);
  fleet.on_nodes({node}, start + 10s);
  CHECK(fleet.machines(start + 10s)[0].idle_for == 10s);
  ++node.last_lease;
  fleet.on_nodes({node}, start + 11s);
  CHECK(fleet.machines(start + 11s)[0].idle_for == 0s);
  fleet.on_nodes({}, start + 12s);
  CHECK(fleet.machines(start + 12s)[0].stage == MachineStage::Lost);
}

TEST_CASE("a machine counts until it is no longer listed, and one that does not last is a failure") {
  Fleet fleet{"c"};
  const Fleet::Time start{1h};
  const std::string id = "c-small-0a0b0c";
  const auto removals_at = [&](Duration time) {
    return plan_scaling(three_types(), {.machines = fleet.machines(start + time)}).removals;
  };
  const detail::NodeLoad node{{.id = NodeId{2}, .labels = {{detail::machine_label, id}}}};
  const Duration served = GENERATE(Duration{10s}, Duration{70s});
  fleet.on_nodes({node}, start);
  fleet.on_nodes({node}, start + served);
  fleet.on_nodes({}, start + served);
  CHECK(removals_at(3min).at(0).is_failure == (served == 10s));

  fleet.on_removed(id, start + 3min);
  fleet.on_listed({{id}}, start + 3min);
  CHECK(removals_at(3min + 30s).empty());
  CHECK(removals_at(5min).at(0).why == "it is still there");
  fleet.on_listed({}, start + 5min);
  CHECK(fleet.machines(start + 5min).empty());
}

TEST_CASE("a wrong key of the autoscaler's config is refused by name") {
  const std::string type = "provider = 'slurm'\n[node_types.a]\ncpus = 1\nmax = 2\n";
  for (const auto& [config, cause] : std::map<std::string, std::string>{
           {"provider = ", "line 1"},
           {"provider = 'slurm'", "`node_types` needs"},
           {"version = 2\n" + type, "`version`"},
           {"idle_timeout = '5m'\n" + type, "`idle_timeout` must be a number"},
           {"idle_timeout = nan\n" + type, "`idle_timeout` must be a number"},
           {"command = ['x']\n" + type, "`command` is not a key"},
           {type + "min = 3", "`node_types.a.min` is above"},
           {type + "min = -1", "`node_types.a.min` must be"},
           {type + "gpus = 0.5", "`node_types.a.gpus` must be a whole"},
           {type + "memory = 'lots'", "`node_types.a.memory`"},
           {type + "pod = 'a.json'", "`node_types.a.pod` is not a key"},
           {type + "labels = { zone = 1 }", "`node_types.a.labels.zone`"},
           {type + "start_options = ['--cpus=3']", "--cpus"},
           {type + "sbatch_options = ['-Jmine']", "has -J"},
           {type + "[node_types.B]", "`node_types.B`"},
           {type + "[node_types.b]\nmax = 1", "`node_types.b.cpus` is missing"}})
    CHECK_THROWS_WITH(parse_autoscaler_config(config, "/scale.toml"), Catch::Contains(cause));
}

}  // namespace
}  // namespace troupe::cli
