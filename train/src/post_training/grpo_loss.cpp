#include "post_training/grpo_loss.hpp"

#include <cmath>
#include <numeric>

namespace troupe::train::grpo {
namespace {

/// Keeps a tiny spread of rewards from becoming a large advantage.
constexpr double deviation_floor = 1e-4;

double mean_of(std::span<const double> values) {
  const auto [least, most] = std::ranges::minmax(values);
  return least == most
             ? least
             : std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

double sample_deviation(std::span<const double> values) {
  const double mean = mean_of(values);
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  return std::sqrt(squares / static_cast<double>(values.size() - 1));
}

struct TokenLoss {
  double value = 0;
  double derivative = 0;  ///< With respect to the token's log-probability.
  double kl = 0;
  bool clipped = false;
};

TokenLoss loss_of_token(const CompletionBatch& batch, std::size_t row, std::size_t token, double output) {
  const double ratio = batch.old_outputs.empty() ? 1 : std::exp(output - batch.old_outputs[row][token]);
  const double unclipped = -batch.advantages[row] * ratio;
  const double clipped =
      -batch.advantages[row] * std::clamp(ratio, 1 - batch.epsilon_low, 1 + batch.epsilon_high);
  TokenLoss loss =
      clipped > unclipped ? TokenLoss{.value = clipped, .clipped = true} : TokenLoss{unclipped, unclipped};
  if (batch.reference.empty()) return loss;
  // Schulman's estimate of the KL divergence, times the ratio so that its gradient is unbiased too.
  const double gap = batch.reference[row][token] - output;
  loss.kl = (std::expm1(gap) - gap) * ratio;
  loss.value += batch.beta * loss.kl;
  loss.derivative -= batch.beta * gap * ratio;
  return loss;
}

}  // namespace

std::vector<double> group_advantages(std::span<const double> rewards, std::size_t generations,
                                     RewardScaling scaling) {
  const double of_batch = sample_deviation(rewards);
  std::vector<double> advantages;
  advantages.reserve(rewards.size());
  for (std::size_t first = 0; first < rewards.size(); first += generations) {
    const std::span<const double> group = rewards.subspan(first, generations);
    const double mean = mean_of(group);
    const double deviation = scaling == RewardScaling::Group ? sample_deviation(group) : of_batch;
    for (const double reward : group)
      advantages.push_back((reward - mean) /
                           (scaling == RewardScaling::None ? 1 : deviation + deviation_floor));
  }
  return advantages;
}

std::vector<double> token_weights(std::span<const rlhf::Sequence> completions, const Config& config) {
  std::size_t tokens = 0;
  for (const rlhf::Sequence& completion : completions) tokens += completion.count;
  std::vector<double> weights(completions.size());
  std::ranges::transform(completions, weights.begin(), [&](const rlhf::Sequence& completion) {
    const std::size_t length = config.loss == Loss::Grpo ? completion.count : config.max_completion_tokens;
    return 1 / static_cast<double>(config.loss == Loss::Dapo ? tokens : completions.size() * length);
  });
  return weights;
}

Metrics CompletionBatch::metrics(const rlhf::TokenValues& outputs) const {
  TokenLoss sums;
  double clipped = 0;
  double tokens = 0;
  for (std::size_t row = 0; row < outputs.size(); ++row) {
    for (std::size_t token = 0; token < outputs[row].size(); ++token) {
      const TokenLoss loss = loss_of_token(*this, row, token, outputs[row][token]);
      sums.value += weights[row] * loss.value;
      sums.kl += loss.kl;
      clipped += loss.clipped ? 1 : 0;
      tokens += 1;
    }
  }
  Metrics result{{"loss", sums.value}, {"clipped", clipped / std::max(tokens, 1.0)}};
  if (!reference.empty()) result["kl"] = sums.kl / tokens;
  return result;
}

std::vector<double> CompletionBatch::gradients(std::size_t sequence, const rlhf::TokenValues& outputs) const {
  std::vector<double> result(outputs[sequence].size());
  for (std::size_t token = 0; token < result.size(); ++token)
    result[token] =
        weights[sequence] * loss_of_token(*this, sequence, token, outputs[sequence][token]).derivative;
  return result;
}

}  // namespace troupe::train::grpo
