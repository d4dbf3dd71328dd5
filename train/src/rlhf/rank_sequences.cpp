#include "rlhf/rank_sequences.hpp"

#include "generation/sampling.hpp"

#include <algorithm>

namespace troupe::train::rlhf {
namespace {

TokenBatch batch_of(std::span<const Sequence> sequences, const std::vector<std::size_t>& chosen) {
  TokenBatch batch;
  for (const std::size_t index : chosen) {
    const auto& [tokens, first, count] = sequences[index];
    std::vector<std::int32_t> targets(first + count, -1);
    // A model that scores needs only to know where, and no token may follow.
    for (std::size_t at = first; at < targets.size(); ++at)
      targets[at] = at + 1 < tokens.size() ? tokens[at + 1] : 0;
    batch.add(std::span{tokens}.first(targets.size()), targets);
  }
  return batch;
}

/// Gives each of the chosen sequences its part of a pass's outputs.
void deal_outputs(std::span<const float> outputs, std::span<const Sequence> sequences,
                  const std::vector<std::size_t>& chosen, TokenValues& all) {
  for (const std::size_t index : chosen) {
    const std::span<const float> own = outputs.first(sequences[index].count);
    all[index].assign(own.begin(), own.end());
    outputs = outputs.subspan(own.size());
  }
}

}  // namespace

RankSequences::RankSequences(Engine& engine, Dealing dealing, std::size_t per_item)
    : engine_{engine},
      dealing_{std::move(dealing)},
      per_item_{per_item},
      decoder_{engine.model(),
               engine.parameters(),
               engine.parameters().device(),
               {working_type(engine.parameters().options().precision), &engine.parameters().collective()}} {}

Passes RankSequences::passes_over(std::span<const Sequence> sequences) const {
  std::vector<std::size_t> lengths(sequences.size() / per_item_);
  for (std::size_t index = 0; index < sequences.size(); ++index)
    lengths[index / per_item_] += sequences[index].first + sequences[index].count;
  Passes passes = plan_passes(dealing_, lengths, rank());
  for (std::vector<std::size_t>& pass : passes) {
    for (const std::size_t item : std::exchange(pass, {})) {
      for (std::size_t index = item * per_item_; index < (item + 1) * per_item_; ++index)
        pass.push_back(index);
    }
  }
  return passes;
}

TokenValues RankSequences::evaluate(std::span<const Sequence> sequences) {
  TokenValues outputs(sequences.size());
  for (const std::vector<std::size_t>& pass : passes_over(sequences))
    deal_outputs(engine_.outputs(batch_of(sequences, pass)), sequences, pass, outputs);
  return outputs;
}

UpdateResult RankSequences::update(const LossBatch& batch, const Step& step) {
  const Passes passes = passes_over(batch.sequences);
  std::vector<TokenBatch> tokens(passes.size());
  std::ranges::transform(passes, tokens.begin(),
                         [&](const auto& pass) { return batch_of(batch.sequences, pass); });
  UpdateResult result{TokenValues(batch.sequences.size())};
  result.gradient_norm = engine_.train(
      tokens, step, [&](std::size_t pass, std::span<const float> outputs, std::span<float> gradients) {
        deal_outputs(outputs, batch.sequences, passes[pass], result.outputs);
        auto next = gradients.begin();
        for (const std::size_t index : passes[pass]) {
          for (const double gradient : batch.gradients(index, result.outputs))
            *next++ = static_cast<float>(gradient);
        }
      });
  return result;
}

Texts RankSequences::sample(const SamplingRequest& request) {
  // Without packing, a pass has consecutive prompts.
  const Dealing in_order{dealing_.shares, dealing_.micro_batch};
  Texts answers(request.prompts.size());
  for (const std::vector<std::size_t>& pass :
       plan_passes(in_order, std::vector<std::size_t>(answers.size(), 1), rank())) {
    const Continuation how{.context = engine_.model().shape().context,
                           .end_tokens = request.end_tokens,
                           .first_prompt = pass.empty() ? 0 : pass.front(),
                           .lockstep = engine_.parameters().options().zero_stage == 3};
    const auto own = std::span{request.prompts}.subspan(how.first_prompt, pass.size());
    std::ranges::move(continue_texts(decoder_, {own.begin(), own.end()},
                                     {.max_tokens = request.most_tokens, .seed = request.seed}, how),
                      std::span{answers}.subspan(how.first_prompt).begin());
  }
  return answers;
}

}  // namespace troupe::train::rlhf
