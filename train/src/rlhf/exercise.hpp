#pragma once

#include "rlhf/objectives.hpp"
#include "rlhf/token_model.hpp"

#include <cstdint>
#include <vector>

namespace troupe::train::rlhf {

enum class Objective : std::uint8_t {
  Ranking,  ///< Rows come in pairs, the chosen answer first. The loss is the mean over the pairs.
  Policy,   ///< The loss is the mean over all the answers' tokens, as it is for the next.
  Value,
};

}  // namespace troupe::train::rlhf

MSGPACK_ADD_ENUM(troupe::train::rlhf::Objective)

namespace troupe::train::rlhf {

/// A batch and its loss. Ranks take the slopes from it, and the driver the figures.
struct Exercise {
  Objective objective = Objective::Ranking;
  std::vector<Row> rows;
  Series before;  ///< The model's outputs when the answers were drawn.
  Series aims;    ///< The policy's advantages, or the critic's targets.
  PpoConfig ppo;
  double centering = 0;  ///< The weight of the square of each pair's summed scores.

  /// As `TokenModel::learn` takes them. This must outlive the result.
  [[nodiscard]] TokenModel::Slopes slopes() const;
  /// Given the outputs of all the rows.
  [[nodiscard]] double loss(const Series& outputs) const;

  MSGPACK_DEFINE(objective, rows, before, aims, ppo.policy_clip, ppo.value_clip, centering)
};

/// The share of pairs whose first row has the higher score.
[[nodiscard]] double ranking_accuracy(const Series& scores);

/// Answers, and what the four models make of them.
struct Experience {
  std::vector<Row> rows;
  Series log_probabilities;
  Series reference_log_probabilities;
  Series values;
  Series scores;  ///< One for each answer.

  /// The mean over the answers of their summed log-ratios, which estimates the KL from the reference.
  [[nodiscard]] double divergence() const;
  /// The policy's, and then the critic's.
  [[nodiscard]] std::pair<Exercise, Exercise> exercises(const PpoConfig& ppo) const;
};

/// The mean over the rows of each one's sum.
[[nodiscard]] double mean_of_sums(const Series& series);

}  // namespace troupe::train::rlhf
