#include "train/tiny_run.hpp"

#include "engine/pass_plan.hpp"

#include <catch2/catch.hpp>

#include <algorithm>
#include <array>

namespace troupe::testing {

train::EngineOptions TinyRun::engine_options(compute::WorldSize data_ranks) const {
  const std::size_t share = (batch + data_ranks.value - 1) / data_ranks.value;
  const std::size_t sequences = micro_batch == 0 ? share : std::min(micro_batch, share);
  return {.model = {.shape = model, .adapter = adapter},
          .optimizer = {.adamw = optimizer,
                        .zero_stage = zero_stage,
                        .precision = precision,
                        .offload = offload,
                        .reduce_precision = reduce_precision},
          .limits = {sequences * sequence_length, sequences, sequence_length},
          .recompute = recompute,
          .shares_prefixes = shares_prefixes};
}

std::vector<std::int32_t> TinyRun::tokens() const {
  std::vector<std::int32_t> result(steps * batch * sequence_length + 1);
  for (std::size_t i = 0; i < result.size(); ++i) {
    result[i] = static_cast<std::int32_t>((i * i + i / 7) % model.vocabulary);
  }
  return result;
}

std::vector<train::StepResult> TinyRun::run(compute::Device& device, compute::Collective& collective,
                                            compute::Collective* tensor_group) const {
  train::Engine engine{engine_options(collective.world()), device, {collective, tensor_group}};
  engine.load(tiny_weights());
  const std::size_t ranks = collective.world().value;
  train::BatchPartition partition{.micro_batch = micro_batch};
  for (std::size_t rank = 0; rank < ranks; ++rank)
    partition.shares.push_back(batch * (rank + 1) / ranks - batch * rank / ranks);
  const train::Passes plan =
      plan_passes(partition, std::vector(batch, sequence_length), collective.rank().value);

  const std::vector<std::int32_t> all = tokens();
  std::vector<train::StepResult> results;
  for (std::size_t step = 0; step < steps; ++step) {
    std::vector<train::TokenBatch> passes(plan.size());
    for (std::size_t pass = 0; pass < plan.size(); ++pass) {
      for (const std::size_t sequence : plan[pass]) {
        const auto own = std::span{all}.subspan((step * batch + sequence) * sequence_length);
        passes[pass].add(own.first(sequence_length), own.subspan(1, sequence_length));
      }
    }
    results.push_back(engine.train(passes, {step + 1, optimizer.learning_rate, batch * sequence_length}));
  }
  return results;
}

train::TokenBatch batch_of(std::span<const std::int32_t> tokens, const std::vector<std::size_t>& lengths) {
  train::TokenBatch batch;
  for (const std::size_t length : lengths) {
    batch.add(tokens.first(length), tokens.subspan(1, length));
    tokens = tokens.subspan(length);
  }
  return batch;
}

train::ModelShape tiny_llama() {
  return {.layers = 3,
          .heads = 4,
          .width = 20,
          .context = 13,
          .vocabulary = 53,
          .inner_width = 29,
          .architecture = train::Architecture::Llama,
          .kv_heads = 2,
          .head_width = 10,
          .tied_head = false,
          .rotary = {.base = 50,
                     .scaling = train::RotaryShape::Scaling::Yarn,
                     .factor = 2,
                     .original_context = 8,
                     .few_turns = 0.25,
                     .many_turns = 1,
                     .magnitude = 1.125},
          .padding_token = 4};
}

train::ModelShape tiny_family(std::string_view family) {
  train::ModelShape shape = tiny_llama();
  shape.family = family;
  shape.sliding_window = 4;
  if (family != "mistral") shape.full_attention_layers = {0};
  return shape;
}

train::AdapterSpec tiny_adapter() {
  return {.rank = 3,
          .alpha = 5,
          .targets = {"q_proj", "v_proj", "o_proj", "up_proj", "down_proj", "c_attn", "c_fc", "c_proj"}};
}

train::ParameterSource tiny_weights() {
  return [](const train::Parameter& parameter, std::size_t first, std::span<float> values) {
    train::Parameter wider = parameter;
    wider.initial_deviation = 0.2F;
    train::initial_weights(7)(wider, first, values);
  };
}

void check_same_steps(std::span<const train::StepResult> results, std::span<const train::StepResult> expected,
                      double tolerance) {
  REQUIRE(!results.empty());
  REQUIRE(results.size() <= expected.size());
  for (std::size_t step = 0; step < results.size(); ++step) {
    CAPTURE(step);
    CHECK(results[step].loss == Approx(expected[step].loss).epsilon(tolerance));
    CHECK(results[step].gradient_norm == Approx(expected[step].gradient_norm).epsilon(tolerance));
  }
}

// The tables are from benchmarks/peers/torch_reference.py, on tiny_weights() saved as a model and tokens() as
// a .bin.

void check_against_pytorch(const std::vector<train::StepResult>& results, double tolerance) {
  constexpr auto expected = std::to_array<train::StepResult>({
      {4.18233774, 1.70232749},
      {4.50631929, 1.75692026},
      {4.20951881, 1.57742225},
      {4.39509933, 1.72729564},
      {4.33866533, 1.51529377},
      {4.41108450, 1.47323606},
      {4.20397599, 1.46346436},
      {4.08510076, 1.44590508},
      {4.11937337, 1.19095998},
      {4.01851496, 1.17208161},
  });
  check_same_steps(results, expected, tolerance);
}

void check_llama_against_pytorch(const std::vector<train::StepResult>& results, double tolerance) {
  constexpr auto expected = std::to_array<train::StepResult>({
      {4.38438239, 2.90410654},
      {4.17499909, 2.79005755},
      {4.44362599, 2.45664814},
      {4.31017253, 2.23489693},
      {4.33912877, 2.93230317},
      {4.09257579, 2.27907034},
      {4.20443643, 2.27895186},
      {4.14391792, 2.61272398},
      {4.19061167, 2.80525734},
      {4.21843049, 2.51314330},
  });
  check_same_steps(results, expected, tolerance);
}

}  // namespace troupe::testing
