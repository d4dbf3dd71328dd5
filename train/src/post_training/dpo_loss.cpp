#include "post_training/dpo_loss.hpp"

#include <numeric>

namespace troupe::train::dpo {
namespace {

double log_ratio(const PairBatch& batch, std::size_t sequence, const rlhf::TokenValues& outputs) {
  const auto sum = [](const std::vector<double>& values) {
    return std::accumulate(values.begin(), values.end(), 0.0);
  };
  return sum(outputs[sequence]) - sum(batch.reference[sequence]);
}

/// How much each of a sequence's tokens counts in its pair's margin.
double token_weight(const PairBatch& batch, std::size_t sequence) {
  const double sign = sequence % 2 == 0 ? 1 : -1;
  return batch.kind == Loss::Ipo ? sign / static_cast<double>(batch.sequences[sequence].count) : sign;
}

/// Its derivative is with respect to the margin.
rlhf::Loss pair_loss(const PairBatch& batch, std::size_t chosen, const rlhf::TokenValues& outputs) {
  const double beta = batch.beta;
  const double margin = token_weight(batch, chosen) * log_ratio(batch, chosen, outputs) +
                        token_weight(batch, chosen + 1) * log_ratio(batch, chosen + 1, outputs);
  if (batch.kind == Loss::Hinge)
    return beta * margin < 1 ? rlhf::Loss{1 - beta * margin, -beta} : rlhf::Loss{};
  if (batch.kind == Loss::Ipo) {
    const double distance = margin - 1 / (2 * beta);
    return {distance * distance, 2 * distance};
  }
  const rlhf::Loss loss = rlhf::reward_loss(beta * margin);
  return {loss.value, beta * loss.derivative};
}

}  // namespace

Metrics PairBatch::metrics(const rlhf::TokenValues& outputs) const {
  const double share = 2 / static_cast<double>(sequences.size());
  Metrics means;
  for (std::size_t chosen = 0; chosen < sequences.size(); chosen += 2) {
    const double chosen_reward = beta * log_ratio(*this, chosen, outputs);
    const double rejected_reward = beta * log_ratio(*this, chosen + 1, outputs);
    means["loss"] += share * pair_loss(*this, chosen, outputs).value;
    means["accuracy"] += chosen_reward > rejected_reward ? share : 0;
    means["chosen_reward"] += share * chosen_reward;
    means["rejected_reward"] += share * rejected_reward;
    means["margin"] += share * (chosen_reward - rejected_reward);
  }
  return means;
}

std::vector<double> PairBatch::gradients(std::size_t sequence, const rlhf::TokenValues& outputs) const {
  const double share = 2 / static_cast<double>(sequences.size());
  std::vector<double> result(
      outputs[sequence].size(),
      share * token_weight(*this, sequence) * pair_loss(*this, sequence / 2 * 2, outputs).derivative);
  return result;
}

}  // namespace troupe::train::dpo
