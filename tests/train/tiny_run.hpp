#pragma once

#include "engine/engine.hpp"

#include <cstdint>
#include <vector>

namespace troupe::testing {

/// A few steps of a model whose sizes fit no vector width, from weights and tokens given by formulas.
struct TinyRun {
  train::ModelShape model{.layers = 3, .heads = 3, .width = 21, .context = 13, .vocabulary = 53};
  std::size_t sequence_length = 11;
  std::size_t batch = 5;
  std::size_t steps = 10;
  std::size_t zero_stage = 1;
  std::size_t micro_batch = 0;
  train::Precision precision = train::Precision::Fp32;
  train::OptimizerConfig optimizer{.learning_rate = 3e-3, .schedule = train::Schedule::Constant};
  bool recompute = false;
  bool offload = false;
  train::Precision reduce_precision = train::Precision::Fp32;
  std::optional<train::AdapterSpec> adapter;
  bool shares_prefixes = false;

  [[nodiscard]] train::EngineOptions engine_options(compute::WorldSize data_ranks = {}) const;

  /// Enough for every step.
  [[nodiscard]] std::vector<std::int32_t> tokens() const;

  /// This rank's part of the run. Every rank returns the same.
  [[nodiscard]] std::vector<train::StepResult> run(compute::Device& device, compute::Collective& collective,
                                                   compute::Collective* tensor_group = nullptr) const;
};

/// Sequences of these lengths, one after another in `tokens`. Each token's target is the next one there.
[[nodiscard]] train::TokenBatch batch_of(std::span<const std::int32_t> tokens,
                                         const std::vector<std::size_t>& lengths);

/// A Llama with grouped queries, heads wider than their share, its own head, YaRN and a padding token.
[[nodiscard]] train::ModelShape tiny_llama();

/// tiny_llama() as "mistral", "qwen2" or "qwen3", with a window that is shorter than a sequence.
[[nodiscard]] train::ModelShape tiny_family(std::string_view family);
/// LoRA on some bands of the fused matrices, and on whole ones. It suits every family.
[[nodiscard]] train::AdapterSpec tiny_adapter();

/// Starting weights in which no bias is zero and no gain is one.
[[nodiscard]] train::ParameterSource tiny_weights();

/// CHECKs `results` against what PyTorch gives in float64 for TinyRun's default model, data and optimizer.
void check_against_pytorch(const std::vector<train::StepResult>& results, double tolerance = 1e-4);
/// The same, with tiny_llama() as the model.
void check_llama_against_pytorch(const std::vector<train::StepResult>& results, double tolerance = 1e-4);
/// CHECKs that two runs have the same steps, within a relative `tolerance`.
void check_same_steps(std::span<const train::StepResult> results, std::span<const train::StepResult> expected,
                      double tolerance = 1e-4);

}  // namespace troupe::testing
