#pragma once

// The methods of RankSequences, as the driver calls them on all the ranks of a model.

#include "rlhf/rank_sequences.hpp"
#include "trainer/model_group.hpp"

namespace troupe::train::rlhf {

/// Call it once, before the others.
void prepare_for_sequences(const ModelGroup& model);

[[nodiscard]] TokenValues evaluate_sequences(const ModelGroup& model, const std::vector<Sequence>& sequences);
/// `update` counts the optimizer's updates from 1.
[[nodiscard]] UpdateResult update_model(const ModelGroup& model, const LossBatch& batch, std::uint64_t update,
                                        double learning_rate);
[[nodiscard]] Texts sample_answers(const ModelGroup& model, const SamplingRequest& request);

}  // namespace troupe::train::rlhf
