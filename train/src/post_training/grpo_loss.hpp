#pragma once

#include <troupe/train/grpo.hpp>

#include "rlhf/sequence.hpp"

namespace troupe::train::grpo {

/// How much better each completion did than its group: each `generations` in a row answer one prompt. It is
/// exactly 0 throughout a group whose rewards are equal.
[[nodiscard]] std::vector<double> group_advantages(std::span<const double> rewards, std::size_t generations,
                                                   RewardScaling scaling);

/// For each completion of a step, what the loss of each of its tokens is multiplied by.
[[nodiscard]] std::vector<double> token_weights(std::span<const rlhf::Sequence> completions,
                                                const Config& config);

/// Completions and their loss. Ranks take the gradients from it, and the driver the metrics. Its `outputs`
/// are the policy's log-probabilities of each completion's tokens.
struct CompletionBatch {
  std::vector<rlhf::Sequence> sequences;
  std::vector<double> advantages;
  std::vector<double> weights;
  rlhf::TokenValues
      old_outputs;  ///< When the completions were drawn. Empty if the policy has not changed since.
  rlhf::TokenValues reference;  ///< Empty if beta is 0.
  double beta = 0;
  double epsilon_low = 0;
  double epsilon_high = 0;

  /// `loss`, and as means over the tokens `clipped` and, with a reference, `kl`.
  [[nodiscard]] Metrics metrics(const rlhf::TokenValues& outputs) const;
  /// With respect to one sequence's outputs. Only those are read.
  [[nodiscard]] std::vector<double> gradients(std::size_t sequence, const rlhf::TokenValues& outputs) const;

  MSGPACK_DEFINE(sequences, advantages, weights, old_outputs, reference, beta, epsilon_low, epsilon_high)
};

}  // namespace troupe::train::grpo
