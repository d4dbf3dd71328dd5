#pragma once

// The maths of the reward model and of PPO. A sequence here has a number for each token of one answer, so
// neither padding nor the prompt can take part.

#include <troupe/train/rlhf.hpp>

#include <span>
#include <vector>

namespace troupe::train::rlhf {

struct Loss {
  double value = 0;
  double derivative = 0;  ///< With respect to the function's first argument.
};

/// -log σ(margin), where the margin is the chosen answer's score less the rejected one's.
[[nodiscard]] Loss reward_loss(double margin);

/// Each token pays for its log-ratio of policy to reference, and the last also earns the clamped score.
[[nodiscard]] std::vector<double> token_rewards(std::span<const double> log_ratios, double score,
                                                const PpoConfig& ppo);

/// Generalised advantage estimates. `values[t]` is the critic's before token t, and after the last it is 0.
[[nodiscard]] std::vector<double> advantages(std::span<const double> rewards, std::span<const double> values,
                                             const PpoConfig& ppo);

/// -min(r A, clip(r) A), where `log_ratio` is the logarithm of r: a token's probability now, over that when
/// it was drawn.
[[nodiscard]] Loss policy_loss(double log_ratio, double advantage, const PpoConfig& ppo);

/// Half the larger squared error: of `value`, or of it held within the clip of `old_value`.
[[nodiscard]] Loss value_loss(double value, double old_value, double target, const PpoConfig& ppo);

/// Shifts and scales all the numbers together, to a mean of 0 and a deviation of 1.
void whiten(std::vector<std::vector<double>>& sequences);

}  // namespace troupe::train::rlhf
