#include "rlhf/rank_sequences.hpp"

#include "inference/engine_plan.hpp"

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
void scatter_outputs(std::span<const float> outputs, std::span<const Sequence> sequences,
                     const std::vector<std::size_t>& chosen, TokenValues& all) {
  for (const std::size_t index : chosen) {
    const std::span<const float> own = outputs.first(sequences[index].count);
    all[index].assign(own.begin(), own.end());
    outputs = outputs.subspan(own.size());
  }
}

}  // namespace

RankSequences::RankSequences(Engine& engine, BatchPartition partition, std::size_t per_item)
    : engine_{engine}, partition_{std::move(partition)}, per_item_{per_item} {}

RankSequences::Sampler::Sampler(Engine& engine, std::size_t sequences, std::vector<std::int32_t> end_tokens)
    : bounds{pass_bounds({.most_requests = std::min(sequences, most_running_requests)},
                         engine.options().on_gpu)},
      pages{bounds.sequences * (pages_for(engine.options().limits.length) + 1)},
      runner{engine.model(),
             engine.parameters(),
             engine.parameters().device(),
             {working_type(engine.parameters().options().precision), bounds, engine.options().on_gpu,
              &engine.parameters().collective()}},
      batcher{runner,
              {engine.model().shape().context, engine.model().shape().vocabulary, std::move(end_tokens)},
              bounds,
              pages},
      ranks{engine.parameters().device(), engine.parameters().collective()} {
  runner.allocate_cache(pages);
}

Passes RankSequences::passes_over(std::span<const Sequence> sequences) const {
  std::vector<std::size_t> lengths(sequences.size() / per_item_);
  for (std::size_t index = 0; index < sequences.size(); ++index)
    lengths[index / per_item_] += sequences[index].first + sequences[index].count;
  Passes passes = plan_passes(partition_, lengths, rank());
  for (std::vector<std::size_t>& pass : passes) {
    for (const std::size_t item : std::exchange(pass, {})) {
      for (std::size_t index = item * per_item_; index < (item + 1) * per_item_; ++index)
        pass.push_back(index);
    }
  }
  return passes;
}

TokenValues RankSequences::evaluate(std::span<const Sequence> sequences, AdapterUse adapter) {
  TokenValues outputs(sequences.size());
  for (const std::vector<std::size_t>& pass : passes_over(sequences))
    scatter_outputs(engine_.outputs(batch_of(sequences, pass), adapter), sequences, pass, outputs);
  return outputs;
}

UpdateResult RankSequences::update(std::span<const Sequence> sequences, const Gradients& gradients_of,
                                   const Step& step) {
  const Passes passes = passes_over(sequences);
  std::vector<TokenBatch> tokens(passes.size());
  std::ranges::transform(passes, tokens.begin(), [&](const auto& pass) { return batch_of(sequences, pass); });
  UpdateResult result{TokenValues(sequences.size())};
  result.gradient_norm = engine_.train(
      tokens, step, [&](std::size_t pass, std::span<const float> outputs, std::span<float> gradients) {
        scatter_outputs(outputs, sequences, passes[pass], result.outputs);
        auto next = gradients.begin();
        for (const std::size_t index : passes[pass]) {
          for (const double gradient : gradients_of(index, result.outputs))
            *next++ = static_cast<float>(gradient);
        }
      });
  return result;
}

TokenLists RankSequences::sample(const SamplingRequest& request) {
  const BatchPartition in_order{partition_.shares, partition_.micro_batch};
  if (!sampler_)
    sampler_ = std::make_unique<Sampler>(engine_, in_order.most_items(rank()), request.end_tokens);
  std::vector<std::size_t> own;
  std::vector<GenerationRequest> requests;
  for (const std::vector<std::size_t>& pass :
       plan_passes(in_order, std::vector<std::size_t>(request.prompts.size(), 1), rank())) {
    for (const std::size_t index : pass) {
      own.push_back(index);
      requests.push_back({.prompt = request.prompts[index],
                          .max_tokens = request.most_tokens,
                          .seed = request.seed + index});
    }
  }
  // At stage 3 each pass gathers the weights, so every rank makes one for as long as any needs to.
  const bool in_step = engine_.parameters().options().zero_stage == 3;
  const auto goes_on = [&](bool busy) { return in_step ? sampler_->ranks.any(busy) : busy; };
  sampler_->batcher.clear();  // The weights may have changed.
  const std::vector<Completion> completions = sampler_->batcher.complete(std::move(requests), {}, goes_on);
  TokenLists answers(request.prompts.size());
  for (std::size_t index = 0; index < own.size(); ++index)
    answers[own[index]] = completions[index].token_ids();
  return answers;
}

}  // namespace troupe::train::rlhf
