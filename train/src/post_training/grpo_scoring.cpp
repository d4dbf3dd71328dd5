#include "post_training/grpo_scoring.hpp"

#include "config/config_rules.hpp"
#include "rlhf/inputs.hpp"
#include "rlhf/sequence_calls.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace troupe::train::grpo {
namespace {

double average(std::span<const double> values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

std::vector<double> score_with_model(const CompletionScorer& scorer, const ScoredCompletions& scored) {
  std::vector<rlhf::Sequence> closed;
  closed.reserve(scored.sequences.size());
  for (const rlhf::Sequence& sequence : scored.sequences)
    closed.push_back(sequence.closed_with(scorer.end_token, scored.inputs[closed.size()].finished));
  std::vector<double> scores;
  for (const std::vector<double>& output : rlhf::evaluate_sequences(*scorer.reward_model, closed)) {
    if (!std::isfinite(output[0]))
      throw InvalidData{
          fmt::format("the reward model {} failed: it gave {}", scorer.config.reward_model, output[0])};
    scores.push_back(output[0]);
  }
  return scores;
}

}  // namespace

RewardModel find_reward_model(const Config& config, const Policy& policy, const HubOptions& hub) {
  const ModelSource source = ModelSource::locate(config.reward_model, hub);
  RewardModel model{source, source.files()};
  if (!model.files.scores) {
    throw InvalidArgument{fmt::format(
        "grpo.reward_model, {}, is no reward model; step 2 of troupe rlhf makes one", config.reward_model)};
  }
  rlhf::require_same_tokens(policy.start().files, model.files, "grpo.reward_model");
  check_tensor_parallel(config.training.run, model.files.shape);
  static_cast<void>(source.weights());  // So that a bad file is reported before any rank starts.
  return model;
}

ScoredCompletions CompletionScorer::score(const std::vector<const Prompt*>& prompts,
                                          const std::vector<Completion>& completions) const {
  ScoredCompletions scored{.rewards = std::vector<double>(prompts.size())};
  for (std::size_t index = 0; index < prompts.size(); ++index) {
    const Prompt& prompt = *prompts[index];
    const Completion& completion = completions[index];
    scored.sequences.push_back(rlhf::Sequence::of_answer(prompt.tokens, completion.token_ids()));
    scored.inputs.push_back(
        {prompt.text, completion.text, completion.finish == FinishReason::EndToken, prompt.row});
  }
  std::map<std::string, std::vector<double>> parts = text_rewards.score(scored.inputs);
  if (reward_model != nullptr) parts["model"] = score_with_model(*this, scored);
  for (const auto& [name, part] : parts) {
    std::ranges::transform(scored.rewards, part, scored.rewards.begin(), std::plus{});
    if (parts.size() > 1) scored.means["reward_" + name] = average(part);
  }
  scored.means["reward"] = average(scored.rewards);
  return scored;
}

}  // namespace troupe::train::grpo
