#pragma once

#include "rlhf/objectives.hpp"
#include "rlhf/sequence.hpp"

#include <cstdint>
#include <vector>

namespace troupe::train::rlhf {

enum class Objective : std::uint8_t {
  Ranking,  ///< Sequences come in pairs, the chosen answer first. The loss is the mean over the pairs.
  Policy,   ///< The loss is the mean over all the answers' tokens, as it is for the next.
  Value,
};

}  // namespace troupe::train::rlhf

MSGPACK_ADD_ENUM(troupe::train::rlhf::Objective)

namespace troupe::train::rlhf {

/// A batch and its loss. Ranks take the gradients from it, and the driver the metrics.
struct LossBatch {
  Objective objective = Objective::Ranking;
  std::vector<Sequence> sequences;
  TokenValues old_outputs;  ///< The model's, when the answers were drawn.
  TokenValues targets;      ///< The policy's advantages, or the critic's returns.
  PpoConfig ppo;
  double centering = 0;  ///< The weight of the square of each pair's summed scores.

  /// Given the outputs of all the sequences.
  [[nodiscard]] double loss(const TokenValues& outputs) const;
  /// The loss's, with respect to one sequence's outputs. Only those, and its partner's in a pair, are read.
  [[nodiscard]] std::vector<double> gradients(std::size_t sequence, const TokenValues& outputs) const;

  MSGPACK_DEFINE(objective, sequences, old_outputs, targets, ppo.policy_clip, ppo.value_clip, centering)
};

/// The share of pairs whose first sequence has the higher score.
[[nodiscard]] double ranking_accuracy(const TokenValues& scores);

/// Sampled answers, with the outputs of the policy, the reference, the critic and the reward model.
struct Rollout {
  std::vector<Sequence> sequences;
  TokenValues log_probabilities;
  TokenValues reference_log_probabilities;
  TokenValues values;
  TokenValues scores;  ///< One for each answer.

  /// The mean over the answers of their summed log-ratios, which estimates the KL from the reference.
  [[nodiscard]] double divergence() const;
  /// The policy's, and then the critic's.
  [[nodiscard]] std::pair<LossBatch, LossBatch> batches(const PpoConfig& ppo) const;
};

/// The mean over the sequences of each one's sum.
[[nodiscard]] double mean_of_sums(const TokenValues& values);

}  // namespace troupe::train::rlhf
