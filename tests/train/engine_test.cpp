#include "compute/plain_device.hpp"
#include "engine/distinct_rows.hpp"
#include "train/cpu_runs.hpp"
#include "zero/flat_layer.hpp"

#include <catch2/catch.hpp>

#include <cmath>
#include <map>

namespace troupe::train {
namespace {

using testing::LoneEngine;
using testing::run_on_cpu;
using testing::TinyRun;

TEST_CASE("ten steps match PyTorch at every stage and worker count", "[ENGINE-1]") {
  const std::size_t ranks = GENERATE(1U, 2U, 3U);
  const std::size_t stage = GENERATE(0U, 1U, 2U, 3U);
  CAPTURE(ranks, stage);
  testing::check_against_pytorch(run_on_cpu({.zero_stage = stage}, ranks));
}

TEST_CASE("computing shared prefixes once changes only rounding", "[ENGINE-1]") {
  TokenBatch batch;
  for (const std::vector<std::int32_t>& tokens : {std::vector{1, 2, 3, 4, 5, 6, 7},
                                                  {1, 2, 3, 9, 5},
                                                  {2, 2, 3},
                                                  {1, 2, 3, 4, 5, 6, 7},
                                                  {1, 2, 3, 9, 8, 8}})
    batch.add(std::span{tokens}.first(tokens.size() - 1), std::span{tokens}.subspan(1));
  CHECK(DistinctRows{batch}.firsts == std::vector{0, 1, 2, 3, 4, 5, 9, 10, 11, 22});

  TinyRun run{.model = GENERATE(TinyRun{}.model, testing::tiny_family("qwen3")),
              .recompute = GENERATE(false, true)};
  const auto three_steps = [&] {
    LoneEngine engine{run};
    std::vector<StepResult> results(3);
    for (std::size_t step = 0; step < results.size(); ++step)
      results[step] = engine.train(batch, {step + 1, 3e-3, batch.targets.size()});
    return results;
  };
  const std::vector<StepResult> expected = three_steps();
  run.shares_prefixes = true;
  testing::check_same_steps(three_steps(), expected);
}

TEST_CASE("a Llama's ten steps match PyTorch at every stage and worker count", "[ENGINE-1]") {
  const std::size_t ranks = GENERATE(1U, 2U, 3U, 7U);
  const std::size_t stage = GENERATE(0U, 1U, 2U, 3U);
  CAPTURE(ranks, stage);
  testing::check_llama_against_pytorch(
      run_on_cpu({.model = testing::tiny_llama(), .zero_stage = stage, .micro_batch = 2}, ranks));
}

TEST_CASE("recomputing activations changes no bit") {
  TinyRun run{.model = GENERATE(TinyRun{}.model, testing::tiny_llama()),
              .steps = 3,
              .zero_stage = GENERATE(1U, 3U),
              .micro_batch = 2,
              .precision = GENERATE(Precision::Fp32, Precision::Bf16)};
  const auto kept = run_on_cpu(run, 2);
  const double kept_bytes = Engine::memory_per_rank(run.engine_options({2}), {2}).device;
  run.recompute = true;
  const auto recomputed = run_on_cpu(run, 2);
  for (std::size_t step = 0; step < run.steps; ++step) {
    CHECK(recomputed.at(step).loss == kept.at(step).loss);
    CHECK(recomputed.at(step).gradient_norm == kept.at(step).gradient_norm);
  }
  CHECK(Engine::memory_per_rank(run.engine_options({2}), {2}).device < kept_bytes);
}

TEST_CASE("a Llama's padding token learns as an output, and not as an input") {
  const auto gradient_of_token_4 = [](bool tied, std::optional<std::size_t> padding) {
    TinyRun run{.model = testing::tiny_llama(), .sequence_length = 2};
    run.model.tied_head = tied;
    run.model.padding_token = padding;
    LoneEngine lone{run};
    const std::vector<std::int32_t> tokens{4, 9};
    lone.train({tokens, tokens, {0, 2}}, {.targets = 2});
    return lone.read(State::Gradients, lone.layout()[0][0]).at(4 * run.model.width);
  };
  CHECK(gradient_of_token_4(false, std::nullopt) != 0);
  CHECK(gradient_of_token_4(false, 4) == 0);
  CHECK(gradient_of_token_4(true, 4) != 0);
  CHECK(gradient_of_token_4(true, 4) != gradient_of_token_4(true, std::nullopt));
}

TEST_CASE("micro-batches and idle workers change nothing", "[ENGINE-1]") {
  const std::size_t stage = GENERATE(0U, 1U, 2U, 3U);
  CAPTURE(stage);
  testing::check_against_pytorch(run_on_cpu({.steps = 3, .zero_stage = stage, .micro_batch = 2}, 2));
  testing::check_against_pytorch(run_on_cpu({.steps = 3, .zero_stage = stage}, 7));
}

TEST_CASE("bf16 stays near fp32, but not on it") {
  const std::size_t stage = GENERATE(0U, 1U, 3U);
  const auto results = run_on_cpu({.zero_stage = stage, .precision = Precision::Bf16}, 2);
  testing::check_against_pytorch(results, 3e-2);
  CHECK(results[0].loss != Approx(run_on_cpu({.steps = 1}, 1)[0].loss).epsilon(1e-6));
}

TEST_CASE("each parameter's gradient matches finite differences") {
  TinyRun run{.model = {.layers = 2, .heads = 2, .width = 6, .context = 5, .vocabulary = 11},
              .sequence_length = 5,
              .batch = 2};
  const std::string_view family =
      GENERATE(as<std::string_view>{}, "gpt2", "llama", "mistral", "qwen2", "qwen3");
  if (family != "gpt2") {
    run.model.architecture = Architecture::Llama;
    run.model.family = family == "llama" ? "" : family;
    run.model.kv_heads = 1;
    run.model.head_width = 4;
    run.model.tied_head = family == "qwen2";
    run.model.attention_bias = run.model.mlp_bias = family == "llama";
    run.model.sliding_window = family == "mistral" ? 2 : 0;
  }
  if (GENERATE(false, true)) run.adapter = testing::tiny_adapter();
  CAPTURE(family, run.adapter.has_value());
  LoneEngine lone{run, GENERATE(true, false) ? compute::make_cpu_device(1) : testing::make_plain_device()};
  const std::vector<std::int32_t> tokens = run.tokens();
  const TokenBatch batch = testing::batch_of(tokens, {5, 3});
  lone.train(batch, {.learning_rate = 0, .targets = 1});

  for (const Layer& layer : trained_part(lone.layout())) {
    for (const Parameter& nudged : layer) {
      const std::vector<float> gradient = lone.read(State::Gradients, nudged);
      for (const std::size_t element : {std::size_t{1}, nudged.size() / 2, nudged.size() - 1}) {
        const auto loss_after = [&](float nudge) {
          lone.engine.parameters().load(
              State::Weights, [&](const Parameter& parameter, std::size_t first, std::span<float> values) {
                testing::tiny_weights()(parameter, first, values);
                if (parameter.name == nudged.name) values[element] += nudge;
              });
          return lone.engine.summed_loss({&batch, 1});
        };
        CAPTURE(nudged.name, element);
        constexpr float nudge = 4e-3F;
        CHECK(gradient[element] ==
              Approx((loss_after(nudge) - loss_after(-nudge)) / (2 * nudge)).epsilon(5e-3).margin(1e-3));
      }
    }
  }
}

TEST_CASE("tokens without a target at a sequence's end change neither loss nor gradients") {
  const StepResult longer =
      LoneEngine{{.sequence_length = 5}}.train({{4, 9, 2, 7, 1}, {9, 2, 7, -1, -1}, {0, 5}}, {.targets = 3});
  const StepResult bare =
      LoneEngine{{.sequence_length = 3}}.train({{4, 9, 2}, {9, 2, 7}, {0, 3}}, {.targets = 3});
  CHECK(longer.loss == Approx(bare.loss));
  CHECK(longer.gradient_norm == Approx(bare.gradient_norm));
}

TEST_CASE("sequences that share a pass do not see each other") {
  const TinyRun run{.model = GENERATE(TinyRun{}.model, testing::tiny_llama(), testing::tiny_family("qwen3"))};
  const std::vector<std::int32_t> tokens = run.tokens();
  const std::vector<std::size_t> lengths{11, 1, 7, 2, 9};
  std::vector<TokenBatch> apart;
  std::size_t total = 0;
  for (const std::size_t length : lengths) {
    apart.push_back(testing::batch_of(std::span{tokens}.subspan(total), {length}));
    total += length;
  }
  const StepResult packed = LoneEngine{run}.train(testing::batch_of(tokens, lengths), {.targets = total});
  const StepResult alone = LoneEngine{run}.engine.train(apart, {.targets = total});
  testing::check_same_steps({&packed, 1}, {&alone, 1}, 1e-5);
}

TEST_CASE("a step whose gradients are not finite leaves the weights alone") {
  LoneEngine lone{{.sequence_length = 2}};
  const Parameter& poisoned = lone.layout().back().back();
  lone.engine.parameters().load(State::Weights,
                                [&](const Parameter& parameter, std::size_t first, std::span<float> values) {
                                  testing::tiny_weights()(parameter, first, values);
                                  if (parameter.name == poisoned.name) values[0] = NAN;
                                });
  const Parameter& watched = lone.layout()[1][2];
  const std::vector<float> before = lone.read(State::Weights, watched);
  const std::vector<std::int32_t> tokens{1, 2};
  CHECK(std::isnan(lone.train({tokens, tokens, {0, 2}}, {.learning_rate = 1, .targets = 2}).loss));
  CHECK(lone.read(State::Weights, watched) == before);
}

TEST_CASE("shards are aligned and cover each element once", "[FLAT-1][FLAT-2]") {
  const std::size_t ranks = GENERATE(1U, 2U, 7U, 101U);
  for (const Layer& layer : model_layout(TinyRun{}.model)) {
    const FlatLayer flat{layer, {ranks}};
    CHECK(flat.shard_size() * sizeof(compute::BFloat16) % compute::alignment == 0);
    std::map<std::string, std::size_t> covered;
    for (std::size_t rank = 0; rank < ranks; ++rank) {
      for (const Piece& piece : flat.pieces_of({rank})) {
        CHECK(piece.offset * sizeof(compute::BFloat16) % compute::alignment == 0);
        CHECK(piece.first == covered[piece.parameter->name]);
        covered[piece.parameter->name] += piece.count;
      }
    }
    for (const Parameter& parameter : layer) CHECK(covered[parameter.name] == parameter.size());
  }
}

TEST_CASE("new weights are drawn as GPT-2 draws them") {
  constexpr ModelShape shape{.layers = 8, .heads = 1, .width = 128, .context = 1, .vocabulary = 1};
  const Layout layout = model_layout(shape);
  const auto deviation = [](const Parameter& parameter) {
    std::vector<float> values(parameter.size());
    initial_weights(1)(parameter, 0, values);
    double squares = 0;
    for (const float value : values) squares += value * value;
    return std::sqrt(squares / static_cast<double>(values.size()));
  };
  CHECK(deviation(layout[1][0]) == 1);
  CHECK(deviation(layout[1][1]) == 0);
  CHECK(deviation(layout[1][2]) == Approx(0.02).epsilon(0.02));
  CHECK(deviation(layout[1][4]) == Approx(0.005).epsilon(0.02));
}

TEST_CASE("the rate warms up, then follows its schedule") {
  OptimizerConfig optimizer{.learning_rate = 1e-3, .warmup_steps = 10, .final_learning_rate = 2e-4};
  CHECK(learning_rate_at(optimizer, 1, 110) == Approx(1e-4));
  CHECK(learning_rate_at(optimizer, 10, 110) == Approx(1e-3));
  CHECK(learning_rate_at(optimizer, 60, 110) == Approx(6e-4));
  CHECK(learning_rate_at(optimizer, 110, 110) == Approx(2e-4));
  optimizer.schedule = Schedule::Constant;
  CHECK(learning_rate_at(optimizer, 5, 110) == Approx(5e-4));
  CHECK(learning_rate_at(optimizer, 110, 110) == Approx(1e-3));
  optimizer.schedule = Schedule::Linear;
  CHECK(learning_rate_at(optimizer, 35, 110) == Approx(8e-4));
  CHECK(learning_rate_at(optimizer, 110, 110) == Approx(2e-4));
  optimizer.warmup_steps = 0;
  optimizer.warmup_share = 0.03;
  CHECK(learning_rate_at(optimizer, 1, 110) == Approx(2.5e-4));  // 3.3 steps are rounded up.
}

}  // namespace
}  // namespace troupe::train
