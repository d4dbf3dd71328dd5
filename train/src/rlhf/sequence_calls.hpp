#pragma once

// The methods of RankSequences, as the driver calls them on all the ranks of a model.

#include "rlhf/rank_sequences.hpp"
#include "trainer/model_group.hpp"

namespace troupe::train::rlhf {

/// Call it once, before the others.
void prepare_for_sequences(const ModelGroup& model);

[[nodiscard]] TokenValues evaluate_sequences(const ModelGroup& model, const std::vector<Sequence>& sequences,
                                             AdapterUse adapter = AdapterUse::On);
[[nodiscard]] TokenLists sample_answers(const ModelGroup& model, const SamplingRequest& request);

template <class Batch>
struct UpdateRequest {
  Batch batch;
  Step step;

  MSGPACK_DEFINE(batch, step.number, step.learning_rate)
};

template <class Batch>
UpdateResult update_on_rank(Member& member, const UpdateRequest<Batch>& request) {
  return member.kept<RankSequences>().update(request.batch, request.step);
}

/// Each kind of batch is registered once.
template <class Batch>
void add_update_call(Registry& code, std::string_view name) {
  add_gang_function<update_on_rank<Batch>>(code, name);
}

[[nodiscard]] UpdateResult merge_updates(const std::vector<UpdateResult>& ranks);

/// `update` counts the optimizer's updates from 1.
template <class Batch>
[[nodiscard]] UpdateResult update_model(const ModelGroup& model, const Batch& batch, std::uint64_t update,
                                        double learning_rate) {
  return merge_updates(model.gang().call<update_on_rank<Batch>>({batch, {update, learning_rate}}));
}

}  // namespace troupe::train::rlhf
