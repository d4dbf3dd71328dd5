#include "rlhf/sequence_calls.hpp"

#include "registration.hpp"
#include "trainer/rank_model.hpp"

namespace troupe::train::rlhf {
namespace {

struct UpdateRequest {
  LossBatch batch;
  Step step;

  MSGPACK_DEFINE(batch, step.number, step.learning_rate)
};

void prepare_on_rank(Member& member, const std::size_t& per_item) {
  auto& model = member.kept<RankModel>();
  member.keep<RankSequences>(model.engine(), model.plan().dealing(), per_item);
}

TokenValues evaluate_on_rank(Member& member, const std::vector<Sequence>& sequences) {
  return member.kept<RankSequences>().evaluate(sequences);
}

UpdateResult update_on_rank(Member& member, const UpdateRequest& request) {
  return member.kept<RankSequences>().update(request.batch, request.step);
}

Texts sample_on_rank(Member& member, const SamplingRequest& request) {
  return member.kept<RankSequences>().sample(request);
}

}  // namespace

void prepare_for_sequences(const ModelGroup& model) {
  model.gang().run<prepare_on_rank>(model.plan().sequences_per_item);
}

TokenValues evaluate_sequences(const ModelGroup& model, const std::vector<Sequence>& sequences) {
  return merge_ranks(model.gang().call<evaluate_on_rank>(sequences));
}

UpdateResult update_model(const ModelGroup& model, const LossBatch& batch, std::uint64_t update,
                          double learning_rate) {
  const std::vector<UpdateResult> ranks = model.gang().call<update_on_rank>({batch, {update, learning_rate}});
  std::vector<TokenValues> outputs(ranks.size());
  std::ranges::transform(ranks, outputs.begin(), &UpdateResult::outputs);
  return {merge_ranks(std::move(outputs)), ranks.front().gradient_norm};
}

Texts sample_answers(const ModelGroup& model, const SamplingRequest& request) {
  return merge_ranks(model.gang().call<sample_on_rank>(request));
}

void add_sequence_calls(Registry& code) {
  add_gang_function<prepare_on_rank>(code, "troupe.rlhf.prepare");
  add_gang_function<evaluate_on_rank>(code, "troupe.rlhf.evaluate");
  add_gang_function<update_on_rank>(code, "troupe.rlhf.update");
  add_gang_function<sample_on_rank>(code, "troupe.rlhf.sample");
}

}  // namespace troupe::train::rlhf
