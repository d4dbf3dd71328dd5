#include "engine/pass_plan.hpp"
#include "train/cpu_runs.hpp"

#include <catch2/catch.hpp>

#include <numeric>
#include <random>

namespace troupe::train {
namespace {

using testing::run_on_cpu;
using testing::TinyRun;

TEST_CASE("tensor parallelism matches PyTorch with every stage", "[ENGINE-1][TENSOR-1]") {
  const std::size_t stage = GENERATE(0U, 1U, 2U, 3U);
  const auto [data_ranks, tensor_ranks] = GENERATE(table<std::size_t, std::size_t>({{1, 2}, {2, 2}, {2, 3}}));
  CAPTURE(stage, data_ranks, tensor_ranks);
  TinyRun run{.zero_stage = stage, .micro_batch = 2, .recompute = stage == 2, .offload = stage == 1};
  testing::check_against_pytorch(run_on_cpu(run, data_ranks, tensor_ranks));
  run.model = testing::tiny_llama();
  testing::check_llama_against_pytorch(run_on_cpu(run, data_ranks, tensor_ranks));
}

TEST_CASE("offload changes no bit, and moves the state to the host") {
  TinyRun run{.steps = 4,
              .zero_stage = GENERATE(0U, 1U, 2U, 3U),
              .precision = GENERATE(Precision::Fp32, Precision::Bf16)};
  const auto resident = run_on_cpu(run, 2);
  const MemoryNeed before = Engine::memory_per_rank(run.engine_options({2}), {2});
  run.offload = true;
  testing::check_same_steps(run_on_cpu(run, 2), resident, 0);
  CHECK(Engine::memory_per_rank(run.engine_options({2}), {2}).host > before.host);
}

TEST_CASE("every family, with LoRA or without, gives one rank's steps in every layout", "[ENGINE-1]") {
  TinyRun run{.model = GENERATE(TinyRun{}.model, testing::tiny_family("mistral"),
                                testing::tiny_family("qwen2"), testing::tiny_family("qwen3")),
              .steps = 3};
  if (GENERATE(false, true)) run.adapter = testing::tiny_adapter();
  const auto alone = run_on_cpu(run, 1);
  run.micro_batch = 2;
  for (std::size_t stage = 0; stage <= 3; ++stage) {
    CAPTURE(run.model.family, run.adapter.has_value(), stage);
    run.zero_stage = stage;
    run.recompute = run.offload = stage % 2 == 1;
    testing::check_same_steps(run_on_cpu(run, 3), alone);
    testing::check_same_steps(run_on_cpu(run, 2, 2), alone);
  }
}

TEST_CASE("bf16 state and bf16 sums stay near fp32, but not on it") {
  TinyRun run{.zero_stage = GENERATE(0U, 1U, 2U, 3U), .micro_batch = 2};
  const double exact = run_on_cpu(run, 2).back().loss;
  SECTION("state") { run.optimizer.state = Precision::Bf16; }
  SECTION("sums") { run.reduce_precision = Precision::Bf16; }
  SECTION("everything") {
    run.precision = run.optimizer.state = run.reduce_precision = Precision::Bf16;
    run.offload = true;
  }
  const auto results = run_on_cpu(run, 2);
  testing::check_against_pytorch(results, 5e-2);
  CHECK(results.back().loss != exact);
}

TEST_CASE("bf16 weights move on average by updates that are too small for bf16") {
  TinyRun run{.precision = Precision::Bf16, .optimizer = {.weight_decay = 0, .state = Precision::Bf16}};
  testing::LoneEngine lone{run};
  const Parameter& matrix = lone.layout()[1][2];
  const std::vector<float> before = lone.read(State::Weights, matrix);
  constexpr double rate = 1e-4;  // A tenth of the gap between bf16 numbers near 0.2.
  lone.train(testing::batch_of(run.tokens(), {11, 11}), {.learning_rate = rate, .targets = 22});
  const std::vector<float> after = lone.read(State::Weights, matrix);
  const std::vector<float> moments = lone.read(State::FirstMoment, matrix);
  double moved = 0;
  for (std::size_t at = 0; at < before.size(); ++at)
    moved += (before[at] - after[at]) * (moments[at] > 0 ? 1 : -1);
  CHECK(moved / static_cast<double>(before.size()) == Approx(rate).epsilon(0.25));
}

TEST_CASE("with LoRA only the adapter changes, and only it has state") {
  const TinyRun run{.model = testing::tiny_llama(), .adapter = testing::tiny_adapter()};
  testing::LoneEngine lone{run};
  lone.train(testing::batch_of(run.tokens(), {11}), {.learning_rate = 0.1, .targets = 11});
  for (const Layer& layer : lone.layout()) {
    for (const Parameter& parameter : layer) {
      CAPTURE(parameter.name);
      std::vector<float> start(parameter.size());
      testing::tiny_weights()(parameter, 0, start);
      CHECK(parameter.frozen != (parameter.name.find("lora_") != std::string::npos));
      CHECK((lone.read(State::Weights, parameter) == start) == parameter.frozen);
      if (parameter.frozen)
        CHECK_THROWS_WITH(lone.read(State::FirstMoment, parameter), Catch::Contains("frozen"));
    }
  }
}

TEST_CASE("a batch is dealt once, in step and within bounds", "[DEAL-1][DEAL-2][DEAL-3]") {
  std::mt19937 random{5};
  constexpr std::size_t longest = 9;
  for (int round = 0; round < 500; ++round) {
    BatchPartition partition{.shares = std::vector<std::size_t>(1 + random() % 4),
                             .micro_batch = random() % 4,
                             .packed_tokens = random() % 2 * (longest + random() % 3)};
    for (std::size_t& share : partition.shares) share = random() % 5;
    ++partition.shares.front();
    std::vector<std::size_t> lengths(random() % 25);
    for (std::size_t& length : lengths) length = 1 + random() % longest;

    CAPTURE(partition.shares, partition.micro_batch, partition.packed_tokens, lengths);
    std::vector<int> dealt(lengths.size());
    bool sound = true;
    for (std::size_t rank = 0; rank < partition.shares.size(); ++rank) {
      const Passes passes = plan_passes(partition, lengths, rank);
      sound = sound && !passes.empty() && passes.size() == plan_passes(partition, lengths, 0).size();
      for (const std::vector<std::size_t>& pass : passes) {
        std::size_t tokens = 0;
        for (const std::size_t item : pass) {
          ++dealt[item];
          tokens += lengths[item];
        }
        sound = sound && pass.size() <= partition.most_items(rank) &&
                tokens <= partition.most_tokens(rank, longest);
      }
    }
    REQUIRE(sound);
    REQUIRE(dealt == std::vector(lengths.size(), 1));
  }
}

TEST_CASE("packing fills a pass with short sequences, and evens out the ranks") {
  const std::vector<std::size_t> lengths{8, 1, 1, 2, 2, 2};
  const BatchPartition packed{.shares = {3, 3}, .micro_batch = 1, .packed_tokens = 8};
  CHECK(plan_passes(packed, lengths, 0) == Passes{{0}});
  CHECK(plan_passes(packed, lengths, 1) == Passes{{3, 4, 5, 1, 2}});
  CHECK(plan_passes({.shares = {3, 3}, .micro_batch = 1}, lengths, 1) == Passes{{3}, {4}, {5}});
}

}  // namespace
}  // namespace troupe::train
