#pragma once

#include "post_training/grpo_prompts.hpp"
#include "post_training/policy.hpp"
#include "post_training/rewards.hpp"

namespace troupe::train::grpo {

struct RewardModel {
  ModelSource source;
  ModelFiles files;
};

/// Locates `grpo.reward_model`. Throws InvalidArgument unless it can score what the policy writes.
[[nodiscard]] RewardModel find_reward_model(const Config& config, const Policy& policy,
                                            const HubOptions& hub);

/// Each vector has an entry for each completion.
struct ScoredCompletions {
  std::vector<rlhf::Sequence> sequences;
  std::vector<RewardInput> inputs;
  std::vector<double> rewards;
  Metrics means;  ///< Of the reward, and of each of its parts if it has several.
};

/// Sums the text rewards and the reward model's score.
struct CompletionScorer {
  const Config& config;
  const TextRewards& text_rewards;
  const ModelGroup* reward_model = nullptr;  ///< Null if the config has none.
  std::optional<std::int32_t> end_token;     ///< The policy's.

  /// `prompts` has the prompt of each completion.
  [[nodiscard]] ScoredCompletions score(const std::vector<const Prompt*>& prompts,
                                        const std::vector<Completion>& completions) const;
};

}  // namespace troupe::train::grpo
