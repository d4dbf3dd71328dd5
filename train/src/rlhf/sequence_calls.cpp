#include "rlhf/sequence_calls.hpp"

#include "registration.hpp"
#include "rlhf/loss_batch.hpp"
#include "trainer/rank_model.hpp"

namespace troupe::train::rlhf {
namespace {

void prepare_on_rank(Member& member, const std::size_t& per_item) {
  auto& model = member.kept<RankModel>();
  member.keep<RankSequences>(model.engine(), model.plan().partition(), per_item);
}

/// The flag says whether to use the adapter.
TokenValues evaluate_on_rank(Member& member, const std::pair<std::vector<Sequence>, bool>& request) {
  return member.kept<RankSequences>().evaluate(request.first,
                                               request.second ? AdapterUse::On : AdapterUse::Off);
}

TokenLists sample_on_rank(Member& member, const SamplingRequest& request) {
  return member.kept<RankSequences>().sample(request);
}

}  // namespace

void prepare_for_sequences(const ModelGroup& model) {
  model.gang().run<prepare_on_rank>(model.plan().sequences_per_item);
}

TokenValues evaluate_sequences(const ModelGroup& model, const std::vector<Sequence>& sequences,
                               AdapterUse adapter) {
  return merge_ranks(model.gang().call<evaluate_on_rank>({sequences, adapter == AdapterUse::On}));
}

UpdateResult merge_updates(const std::vector<UpdateResult>& ranks) {
  std::vector<TokenValues> outputs(ranks.size());
  std::ranges::transform(ranks, outputs.begin(), &UpdateResult::outputs);
  return {merge_ranks(std::move(outputs)), ranks.front().gradient_norm};
}

TokenLists sample_answers(const ModelGroup& model, const SamplingRequest& request) {
  return merge_ranks(model.gang().call<sample_on_rank>(request));
}

void add_sequence_calls(Registry& code) {
  add_gang_function<prepare_on_rank>(code, "troupe.rlhf.prepare");
  add_gang_function<evaluate_on_rank>(code, "troupe.rlhf.evaluate");
  add_update_call<LossBatch>(code, "troupe.rlhf.update");
  add_gang_function<sample_on_rank>(code, "troupe.rlhf.sample");
}

}  // namespace troupe::train::rlhf
