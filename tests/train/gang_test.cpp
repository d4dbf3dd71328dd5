#include <troupe/train/train.hpp>

#include "backend.hpp"
#include "support/cluster.hpp"
#include "train/own_loop.hpp"

#include <unistd.h>
#include <catch2/catch.hpp>

#include <csignal>
#include <set>

namespace troupe::train {
namespace {

float sum_over_ranks(const Member& member, float value) {
  member.collective().all_reduce({&value, compute::DType::F32, 1, 1});
  return value;
}

void report_sums(Member& member, const int& rounds) {
  for (int round = 1; round <= rounds; ++round) {
    member.report({{"sum", sum_over_ranks(member, static_cast<float>(round * (member.rank().value + 1)))}});
  }
}

void fail_on_last_rank(Member& member, const bool& fatally) {
  if (member.rank().value + 1 == member.world().value) {
    if (fatally) kill(getpid(), SIGKILL);
    throw InvalidData{"a bad row"};
  }
  sum_over_ranks(member, 1);
}

struct Tally {
  explicit Tally(int start) : total{start} {}
  int total;
};

void start_tally(Member& member, const int& start) { member.keep<Tally>(start); }

int add_to_tally(Member& member, const int& amount) {
  return member.kept<Tally>().total += amount * static_cast<int>(member.rank().value);
}

std::vector<std::string> gather_stars(Member& member, const int& each) {
  return member.gather(std::string(member.rank().value * static_cast<std::size_t>(each), '*'));
}

std::vector<std::string> granted_gpus(Context& context) { return context.gpus(); }

TEST_CASE("a label asks for one GPU among a node's") {
  using Uuids = std::vector<std::string>;
  const Runtime runtime =
      testing::start_cluster({.node_options = {{.gpus = Uuids{"GPU-a", "GPU-b"}}, {.gpus = Uuids{"GPU-c"}}}});
  const auto grant_of = [&](const std::string& uuid, double gpus = 1) {
    return runtime.call<granted_gpus>({.gpus = gpus, .labels = {{"troupe.gpu", uuid}}}).get();
  };
  const std::vector<ClusterGpu> gpus = number_gpus(runtime.nodes());
  REQUIRE(gpus.size() == 3);
  CHECK(grant_of(gpus[1].uuid) == Uuids{"GPU-b"});
  CHECK(grant_of(gpus[2].uuid) == Uuids{"GPU-c"});
  CHECK_THROWS_WITH(grant_of("GPU-d"), Catch::Contains("troupe.gpu=GPU-d"));
  CHECK_THROWS_WITH(grant_of("GPU-a", 2), Catch::Contains("names one"));
  CHECK_THROWS_WITH((Gang{runtime, {.workers = 2, .device = DeviceChoice::Cuda, .gpus = {1, 1}}}),
                    Catch::Contains("a different GPU for each"));
}

TEST_CASE("ranks keep state between runs, and return values") {
  const Runtime runtime = testing::start_cluster({.nodes = 2});
  Gang gang{runtime, {.workers = 3}};
  gang.run<start_tally>(10);
  CHECK(gang.call<add_to_tally>(1) == std::vector{10, 11, 12});
  CHECK(gang.call<add_to_tally>(2) == std::vector{10, 13, 16});
  gang.run<start_tally>(0);
  CHECK(gang.call<add_to_tally>(1) == std::vector{0, 1, 2});
  CHECK(gang.call<gather_stars>(3) == std::vector(3, std::vector<std::string>{"", "***", "******"}));

  Gang fresh{runtime, {}};
  CHECK_THROWS_WITH(fresh.call<add_to_tally>(1), Catch::Contains("has kept a") && Catch::Contains("Tally"));
}

TEST_CASE("a gang runs a function on every rank, across nodes, and can run again") {
  const Runtime runtime = testing::start_cluster({.nodes = 2});
  Gang gang{runtime, {.workers = 3}};
  CHECK(std::set(gang.nodes().begin(), gang.nodes().end()).size() == 2);
  std::vector<double> sums;
  const auto keep = [&](const Metrics& metrics) { sums.push_back(metrics.at("sum")); };
  gang.run<report_sums>(2, keep);
  gang.run<report_sums>(1, keep);
  CHECK(sums == std::vector<double>{6, 12, 6});
}

TEST_CASE("a gang reports the rank that failed, not those that missed it") {
  const Runtime runtime = testing::start_cluster({.nodes = 2});
  Gang throwing{runtime, {.workers = 3}};
  CHECK_THROWS_WITH(throwing.run<fail_on_last_rank>(false),
                    Catch::StartsWith("rank 2: ") && Catch::Contains("a bad row"));
  CHECK_THROWS_WITH(throwing.run<report_sums>(1), Catch::Contains("cannot run again"));

  Gang dying{runtime, {.workers = 3}};
  CHECK_THROWS_MATCHES(dying.run<fail_on_last_rank>(true), ActorDied,
                       Catch::Predicate<ActorDied>([](const ActorDied& error) {
                         return std::string_view{error.what()}.starts_with("rank 2: ");
                       }));
}

}  // namespace
}  // namespace troupe::train

void troupe::testing::register_code(Registry& code) {
  train::add_to(code);
  add_own_loop(code);
  code.add<train::granted_gpus>("granted_gpus");
  train::add_gang_function<train::start_tally>(code, "start_tally");
  train::add_gang_function<train::add_to_tally>(code, "add_to_tally");
  train::add_gang_function<train::gather_stars>(code, "gather_stars");
  train::add_gang_function<train::report_sums>(code, "report_sums");
  train::add_gang_function<train::fail_on_last_rank>(code, "fail_on_last_rank");
}
