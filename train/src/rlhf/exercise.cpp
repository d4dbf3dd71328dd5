#include "rlhf/exercise.hpp"

#include <algorithm>
#include <numeric>

namespace troupe::train::rlhf {
namespace {

/// What the batch's loss is a mean over.
double terms_of(const Exercise& exercise) {
  std::size_t outputs = 0;
  for (const Row& row : exercise.rows) outputs += row.count;
  return static_cast<double>(outputs) / (exercise.objective == Objective::Ranking ? 2 : 1);
}

Loss token_loss(const Exercise& exercise, std::size_t row, std::size_t token, double output) {
  const double before = exercise.before[row][token];
  const double aim = exercise.aims[row][token];
  return exercise.objective == Objective::Policy ? policy_loss(output - before, aim, exercise.ppo)
                                                 : value_loss(output, before, aim, exercise.ppo);
}

template <class Combine>
std::vector<double> zipped(const std::vector<double>& left, const std::vector<double>& right,
                           Combine combine) {
  std::vector<double> result(left.size());
  std::ranges::transform(left, right, result.begin(), combine);
  return result;
}

}  // namespace

TokenModel::Slopes Exercise::slopes() const {
  return [this, terms = terms_of(*this)](std::size_t set, const Series& outputs) -> Series {
    if (objective == Objective::Ranking) {
      const double slope = reward_loss(outputs[0][0] - outputs[1][0]).slope;
      const double pull = 2 * centering * (outputs[0][0] + outputs[1][0]);
      return {{(pull + slope) / terms}, {(pull - slope) / terms}};
    }
    std::vector<double> result(outputs[0].size());
    for (std::size_t token = 0; token < result.size(); ++token)
      result[token] = token_loss(*this, set, token, outputs[0][token]).slope / terms;
    return {result};
  };
}

double Exercise::loss(const Series& outputs) const {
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

double ranking_accuracy(const Series& scores) {
  double right = 0;
  for (std::size_t row = 0; row < scores.size(); row += 2)
    right += scores[row][0] > scores[row + 1][0] ? 1 : 0;
  return 2 * right / static_cast<double>(scores.size());
}

double mean_of_sums(const Series& series) {
  double sum = 0;
  for (const std::vector<double>& row : series) sum = std::accumulate(row.begin(), row.end(), sum);
  return sum / static_cast<double>(series.size());
}

double Experience::divergence() const {
  return mean_of_sums(log_probabilities) - mean_of_sums(reference_log_probabilities);
}

std::pair<Exercise, Exercise> Experience::exercises(const PpoConfig& ppo) const {
  Exercise policy{Objective::Policy, rows, log_probabilities, Series(rows.size()), ppo};
  Exercise critic{Objective::Value, rows, values, Series(rows.size()), ppo};
  for (std::size_t row = 0; row < rows.size(); ++row) {
    const std::vector<double> log_ratios =
        zipped(log_probabilities[row], reference_log_probabilities[row], std::minus{});
    policy.aims[row] = advantages(token_rewards(log_ratios, scores[row][0], ppo), values[row], ppo);
    critic.aims[row] = zipped(policy.aims[row], values[row], std::plus{});
  }
  if (ppo.whiten_advantages) whiten(policy.aims);
  return {std::move(policy), std::move(critic)};
}

}  // namespace troupe::train::rlhf
