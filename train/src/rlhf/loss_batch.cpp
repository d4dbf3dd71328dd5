#include "rlhf/loss_batch.hpp"

#include <algorithm>
#include <numeric>

namespace troupe::train::rlhf {
namespace {

/// What the batch's loss is a mean over.
double terms_of(const LossBatch& batch) {
  std::size_t outputs = 0;
  for (const Sequence& row : batch.sequences) outputs += row.count;
  return static_cast<double>(outputs) / (batch.objective == Objective::Ranking ? 2 : 1);
}

Loss token_loss(const LossBatch& batch, std::size_t row, std::size_t token, double output) {
  const double before = batch.old_outputs[row][token];
  const double target = batch.targets[row][token];
  return batch.objective == Objective::Policy ? policy_loss(output - before, target, batch.ppo)
                                              : value_loss(output, before, target, batch.ppo);
}

template <class Combine>
std::vector<double> zipped(const std::vector<double>& left, const std::vector<double>& right,
                           Combine combine) {
  std::vector<double> result(left.size());
  std::ranges::transform(left, right, result.begin(), combine);
  return result;
}

}  // namespace

std::vector<double> LossBatch::gradients(std::size_t sequence, const TokenValues& outputs) const {
  const double terms = terms_of(*this);
  if (objective == Objective::Ranking) {
    const double chosen = outputs[sequence / 2 * 2][0];
    const double rejected = outputs[sequence / 2 * 2 + 1][0];
    const double derivative = reward_loss(chosen - rejected).derivative;
    return {(2 * centering * (chosen + rejected) + (sequence % 2 == 0 ? derivative : -derivative)) / terms};
  }
  std::vector<double> result(outputs[sequence].size());
  for (std::size_t token = 0; token < result.size(); ++token)
    result[token] = token_loss(*this, sequence, token, outputs[sequence][token]).derivative / terms;
  return result;
}

double LossBatch::loss(const TokenValues& outputs) const {
  double sum = 0;
  if (objective == Objective::Ranking) {
    for (std::size_t row = 0; row < outputs.size(); row += 2) {
      const double both = outputs[row][0] + outputs[row + 1][0];
      sum += reward_loss(outputs[row][0] - outputs[row + 1][0]).value + centering * both * both;
    }
  } else {
    for (std::size_t row = 0; row < outputs.size(); ++row) {
      for (std::size_t token = 0; token < outputs[row].size(); ++token)
        sum += token_loss(*this, row, token, outputs[row][token]).value;
    }
  }
  return sum / terms_of(*this);
}

double ranking_accuracy(const TokenValues& scores) {
  double right = 0;
  for (std::size_t row = 0; row < scores.size(); row += 2)
    right += scores[row][0] > scores[row + 1][0] ? 1 : 0;
  return 2 * right / static_cast<double>(scores.size());
}

double mean_of_sums(const TokenValues& values) {
  double sum = 0;
  for (const std::vector<double>& row : values) sum = std::accumulate(row.begin(), row.end(), sum);
  return sum / static_cast<double>(values.size());
}

double Rollout::divergence() const {
  return mean_of_sums(log_probabilities) - mean_of_sums(reference_log_probabilities);
}

std::pair<LossBatch, LossBatch> Rollout::batches(const PpoConfig& ppo) const {
  LossBatch policy{Objective::Policy, sequences, log_probabilities, TokenValues(sequences.size()), ppo};
  LossBatch critic{Objective::Value, sequences, values, TokenValues(sequences.size()), ppo};
  for (std::size_t row = 0; row < sequences.size(); ++row) {
    const std::vector<double> log_ratios =
        zipped(log_probabilities[row], reference_log_probabilities[row], std::minus{});
    policy.targets[row] = advantages(token_rewards(log_ratios, scores[row][0], ppo), values[row], ppo);
    critic.targets[row] = zipped(policy.targets[row], values[row], std::plus{});
  }
  if (ppo.whiten_advantages) whiten(policy.targets);
  return {std::move(policy), std::move(critic)};
}

}  // namespace troupe::train::rlhf
