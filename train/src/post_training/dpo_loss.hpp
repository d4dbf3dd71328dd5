#pragma once

#include <troupe/train/dpo.hpp>

#include "rlhf/objectives.hpp"
#include "rlhf/sequence.hpp"

MSGPACK_ADD_ENUM(troupe::train::dpo::Loss)

namespace troupe::train::dpo {

/// Pairs and their loss, which is the mean over the pairs. Ranks take the gradients from it, and the driver
/// the metrics. Its `outputs` are the policy's log-probabilities of each answer's tokens.
struct PairBatch {
  std::vector<rlhf::Sequence> sequences;  ///< Each chosen answer, and then its rejected one.
  rlhf::TokenValues reference;
  double beta = 0;
  Loss kind = Loss::Sigmoid;

  /// `loss`, `accuracy`, `chosen_reward`, `rejected_reward` and `margin`. A reward is beta times the
  /// logarithm of the answer's probability over the reference's.
  [[nodiscard]] Metrics metrics(const rlhf::TokenValues& outputs) const;
  /// With respect to one sequence's outputs. Only those and its partner's are read.
  [[nodiscard]] std::vector<double> gradients(std::size_t sequence, const rlhf::TokenValues& outputs) const;

  MSGPACK_DEFINE(sequences, reference, beta, kind)
};

}  // namespace troupe::train::dpo
