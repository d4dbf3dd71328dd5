#include "rlhf/objectives.hpp"

#include <algorithm>
#include <cmath>

namespace troupe::train::rlhf {

Loss reward_loss(double margin) {
  return {std::max(-margin, 0.0) + std::log1p(std::exp(-std::abs(margin))), -1 / (1 + std::exp(margin))};
}

std::vector<double> token_rewards(std::span<const double> log_ratios, double score, const PpoConfig& ppo) {
  std::vector<double> rewards(log_ratios.size());
  std::ranges::transform(log_ratios, rewards.begin(), [&](double ratio) { return -ppo.kl_weight * ratio; });
  if (!rewards.empty()) rewards.back() += std::clamp(score, -ppo.score_clip, ppo.score_clip);
  return rewards;
}

std::vector<double> advantages(std::span<const double> rewards, std::span<const double> values,
                               const PpoConfig& ppo) {
  std::vector<double> result(rewards.size());
  double next_value = 0;
  double next_advantage = 0;
  for (std::size_t at = rewards.size(); at-- > 0;) {
    const double td_error = rewards[at] + ppo.gamma * next_value - values[at];
    result[at] = td_error + ppo.gamma * ppo.lambda * next_advantage;
    next_advantage = result[at];
    next_value = values[at];
  }
  return result;
}

Loss policy_loss(double log_ratio, double advantage, const PpoConfig& ppo) {
  const double ratio = std::exp(log_ratio);
  const double unclipped = -advantage * ratio;
  const double clipped = -advantage * std::clamp(ratio, 1 - ppo.policy_clip, 1 + ppo.policy_clip);
  return clipped > unclipped ? Loss{clipped, 0} : Loss{unclipped, unclipped};
}

Loss value_loss(double value, double old_value, double target, const PpoConfig& ppo) {
  const double unclipped = value - target;
  const double clipped = std::clamp(value, old_value - ppo.value_clip, old_value + ppo.value_clip) - target;
  return std::abs(clipped) > std::abs(unclipped) ? Loss{clipped * clipped / 2, 0}
                                                 : Loss{unclipped * unclipped / 2, unclipped};
}

void whiten(std::vector<std::vector<double>>& sequences) {
  double count = 0;
  double sum = 0;
  double squares = 0;
  for (const std::vector<double>& sequence : sequences) {
    for (const double number : sequence) {
      count += 1;
      sum += number;
      squares += number * number;
    }
  }
  const double mean = sum / count;
  const double deviation = std::sqrt(std::max(squares / count - mean * mean, 0.0) + 1e-8);
  for (std::vector<double>& sequence : sequences) {
    for (double& number : sequence) number = (number - mean) / deviation;
  }
}

}  // namespace troupe::train::rlhf
