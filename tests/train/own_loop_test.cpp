#include "train/own_loop.hpp"

#include <troupe/actors/cluster.hpp>
#include <troupe/train/train.hpp>

#include "support/cluster.hpp"
#include "support/scratch_folder.hpp"

#include <arrow/array.h>
#include <arrow/record_batch.h>
#include <unistd.h>
#include <catch2/catch.hpp>

#include <csignal>
#include <numeric>

namespace troupe::train {
namespace {

using datasets::Dataset;

struct Census {
  std::uint64_t epochs = 2;
  std::uint64_t fatal_step = 0;  ///< At which the last rank sends itself `signal`.
  int signal = SIGKILL;

  MSGPACK_DEFINE(epochs, fatal_step, signal)
};

constexpr std::size_t census_rows = 120;

/// Counts how often each row is read, in a gradient that is added up in the checkpoints' notes.
std::string take_census(Member& member, const Census& census) {
  ShardedOptimizer optimizer{
      {{{.name = "rows", .cols = census_rows}}}, {}, member.device(), member.collective()};
  const RunRecord fresh{.notes = {{"counts", std::string(census_rows, '0')}}};
  RunRecord record = member.restore(optimizer).value_or(fresh);
  if (record.step == 0) optimizer.load(State::Weights, initial_weights(1));
  std::string& counts = record.notes.at("counts");
  for (std::uint64_t epoch = member.first_epoch("train"); epoch < census.epochs; ++epoch) {
    for (const datasets::Batch& batch : member.batches("train", epoch, {.batch_size = 2})) {
      if (++record.step == census.fatal_step && member.rank().value + 1 == member.world().value)
        std::raise(census.signal);  // Unlike `kill`, it stops this very thread before it returns.
      optimizer.begin_step();
      {
        const HeldLayer layer{optimizer, 0, Pass::Backward};
        for (const auto id : static_cast<const arrow::Int64Array&>(*batch->column(0)))
          ++layer.gradient(0).elements<float>()[static_cast<std::size_t>(id.value_or(0))];
      }
      optimizer.update(record.step, 0.1);
      const std::vector<float> seen = optimizer.gather(State::Gradients, "rows");
      std::ranges::transform(counts, seen, counts.begin(), [](char count, float more) {
        return static_cast<char>(count + static_cast<int>(more));
      });
      member.report({{"step", static_cast<double>(record.step)}});
      const bool stopping = member.should_stop();
      if (stopping || record.step % 3 == 0) member.save(optimizer, record);
      if (stopping) return counts;
    }
  }
  return counts;
}

std::int64_t count_rows(Member& member, const std::string& name) {
  std::int64_t rows = 0;
  for (const datasets::Batch& batch : member.batches(name)) rows += batch->num_rows();
  return rows;
}

struct OwnLoop {
  [[nodiscard]] GangOptions options(const Context& context, std::size_t workers) const {
    return {.workers = workers,
            .datasets = {{"train", Dataset::range(context, census_rows, 16).shuffle(3)}},
            .checkpoints = folder / "checkpoints"};
  }

  /// Runs `first`, and then a census with no fault. Returns rank 0's counts.
  std::string survive(const Context& context, const GangOptions& gang, Census first) {
    std::string counts;
    with_restarts(context, gang, {.on_restart = [&](const std::string& cause) { causes += cause + "\n"; }},
                  [&](Gang& ranks) { counts = ranks.call<take_census>(std::exchange(first, {})).front(); });
    return counts;
  }

  testing::ScratchFolder folder;
  std::string causes;
  std::string twice = std::string(census_rows, '2');
};

TEST_CASE("a gang's datasets are split or whole as it says, and an unknown name is an error") {
  const Runtime runtime = testing::start_cluster({.nodes = 2});
  GangOptions options{
      .workers = 3,
      .datasets = {{"train", Dataset::range(runtime, 90, 7)}, {"held", Dataset::range(runtime, 10)}},
      .whole = {"held"}};
  Gang gang{runtime, options};
  CHECK(gang.call<count_rows>("train") == std::vector<std::int64_t>{30, 30, 30});
  CHECK(gang.call<count_rows>("held") == std::vector<std::int64_t>{10, 10, 10});
  CHECK_THROWS_WITH(gang.call<count_rows>("test"),
                    Catch::Contains("no dataset \"test\"; the datasets are: held, train"));
  options.whole = {"hold"};
  CHECK_THROWS_WITH((Gang{runtime, options}), Catch::Contains("no dataset \"hold\""));
}

TEST_CASE_METHOD(OwnLoop,
                 "a loop that loses a worker goes on from its checkpoint, and each row counts once") {
  const Runtime runtime = testing::start_cluster({.nodes = 2});
  const std::uint64_t fatal_step = GENERATE(2U, 26U);  // Before any checkpoint, and in the second epoch.
  CHECK(survive(runtime, options(runtime, 3), {.fatal_step = fatal_step}) == twice);
  CHECK_THAT(causes, Catch::StartsWith("Restarting the gang (1 of at most 3) after a loss: rank 2: "));
}

TEST_CASE_METHOD(OwnLoop, "restarts run out, and a loop's own error is never retried") {
  const Runtime runtime = testing::start_cluster();
  int attempts = 0;
  CHECK_THROWS_WITH(
      with_restarts(runtime, options(runtime, 2), {.max_restarts = 1, .on_restart = [](auto&) {}},
                    [&](Gang& gang) {
                      ++attempts;
                      gang.run<take_census>({.fatal_step = 1});
                    }),
      Catch::StartsWith("max_restarts is 1, and no restart is left: rank 1"));
  CHECK(attempts == 2);
  CHECK_THROWS_AS(with_restarts(runtime, {}, {},
                                [&](Gang& gang) {
                                  ++attempts;
                                  gang.run<count_rows>("none");
                                }),
                  InvalidArgument);
  CHECK(attempts == 3);
}

TEST_CASE_METHOD(OwnLoop, "a loop that is asked to stop saves, and goes on with another number of workers") {
  const Runtime runtime = testing::start_cluster({.nodes = 2});
  GangOptions stopping = options(runtime, 3);
  stopping.stop_requested = [] { return true; };
  CHECK(Gang{runtime, stopping}.call<take_census>({}).front() != twice);
  const std::uint64_t step = Checkpoints{stopping.checkpoints}.newest().value_or(0);
  CHECK(verify_checkpoint(Checkpoints{stopping.checkpoints}.path_of(step)).parameters == census_rows);
  CHECK(Gang{runtime, options(runtime, 2)}.call<take_census>({}) == std::vector{twice, twice});

  GangOptions renamed = options(runtime, 2);
  renamed.datasets = {{"other", Dataset::range(runtime, 1)}};
  CHECK_THROWS_WITH((Gang{runtime, renamed}), Catch::Contains("partway through the dataset \"train\""));
}

TEST_CASE_METHOD(OwnLoop, "on a standalone cluster a dead or frozen rank is noticed over the network",
                 "[NETWORK-2]") {
  const NetworkOptions network{.token = "secret"};
  const Runtime head =
      start_head(testing::registered_code(), {.network = network, .state_folder = folder / "head"});
  const troupe::Member node{testing::registered_code(),
                            {.head = head.address(), .network = network, .state_folder = folder / "node"}};
  GangOptions gang = options(head, 2);
  const int signal = GENERATE(SIGKILL, SIGSTOP);
  if (signal == SIGSTOP) gang.timeout = std::chrono::seconds{5};
  CHECK(survive(head, gang, {.fatal_step = 8, .signal = signal}) == twice);
  CHECK_THAT(causes,
             Catch::Contains(signal == SIGSTOP ? "rank 1 has not answered within 5000 ms" : "SIGKILL"));
}

}  // namespace
}  // namespace troupe::train

void troupe::testing::add_own_loop(Registry& code) {
  train::add_gang_function<train::take_census>(code, "take_census");
  train::add_gang_function<train::count_rows>(code, "count_rows");
}
