#include "train/tiny_run.hpp"

#include <catch2/catch.hpp>

#include <array>

namespace troupe::testing {
namespace {

/// From benchmarks/peers/torch_reference.py, on tiny_weights() saved as a model and tokens() as a .bin.
using ReferenceSteps = std::array<train::StepResult, 10>;

void check_steps(const std::vector<train::StepResult>& results, const ReferenceSteps& expected,
                 double tolerance) {
  REQUIRE(!results.empty());
  for (std::size_t step = 0; step < results.size(); ++step) {
    CAPTURE(step);
    CHECK(results[step].loss == Approx(expected.at(step).loss).epsilon(tolerance));
    CHECK(results[step].gradient_norm == Approx(expected.at(step).gradient_norm).epsilon(tolerance));
  }
}

}  // namespace

train::EngineOptions TinyRun::engine_options(compute::WorldSize world) const {
  return {.model = model,
          .optimizer = optimizer,
          .precision = precision,
          .zero_stage = zero_stage,
          .sequence_length = sequence_length,
          .most_sequences = (batch + world.value - 1) / world.value,
          .micro_batch = micro_batch,
          .recompute = recompute};
}

std::vector<std::int32_t> TinyRun::tokens() const {
  std::vector<std::int32_t> result(steps * batch * sequence_length + 1);
  for (std::size_t i = 0; i < result.size(); ++i) {
    result[i] = static_cast<std::int32_t>((i * i + i / 7) % model.vocabulary);
  }
  return result;
}

std::vector<train::StepResult> TinyRun::run(compute::Device& device, compute::Collective& collective) const {
  train::Engine engine{engine_options(collective.world()), device, collective};
  engine.parameters().load(train::State::Weights, tiny_weights());
  const std::vector<std::int32_t> all = tokens();
  const std::size_t first = batch * collective.rank().value / collective.world().value;
  const std::size_t end = batch * (collective.rank().value + 1) / collective.world().value;
  const std::size_t count = (end - first) * sequence_length;
  std::vector<train::StepResult> results;
  for (std::size_t step = 0; step < steps; ++step) {
    const auto own = std::span{all}.subspan((step * batch + first) * sequence_length);
    results.push_back(engine.train({own.first(count), own.subspan(1, count)},
                                   {step + 1, optimizer.learning_rate, batch * sequence_length}));
  }
  return results;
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

train::ParameterSource tiny_weights() {
  return [](const train::Parameter& parameter, std::size_t first, std::span<float> values) {
    train::Parameter wider = parameter;
    wider.initial_deviation = 0.2F;
    train::initial_weights(7)(wider, first, values);
  };
}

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
  check_steps(results, expected, tolerance);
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
  check_steps(results, expected, tolerance);
}

}  // namespace troupe::testing
