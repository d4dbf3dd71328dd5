#pragma once

// The models that the reward and PPO phases start from.

#include <troupe/train/rlhf.hpp>

#include "chat/chat.hpp"
#include "files/model_source.hpp"
#include "rlhf/sequence.hpp"

#include <filesystem>
#include <span>
#include <string>

namespace troupe::train::rlhf {

/// A model folder, in the config's chat format.
struct ChatModel {
  ModelSource source;
  ModelFiles files;
  ChatEncoder encoder;

  /// The model that a phase saved.
  [[nodiscard]] static ChatModel made_by(Phase phase, const Config& config);
  /// Step 1's model, or before that is trained `model.from`. Without one, there are no weights at `source`.
  [[nodiscard]] static ChatModel fine_tuned(const Config& config, const HubOptions& hub);
  /// That of `reward.from`, or else step 1's.
  [[nodiscard]] static ChatModel reward_base(const Config& config, const HubOptions& hub);

  /// `data.sequence_length`, or else the context. Throws InvalidArgument if it is longer than that.
  [[nodiscard]] std::size_t sequence_length(const Config& config) const;
  /// Of the weights.
  [[nodiscard]] std::string fingerprint() const;
};

/// Throws InvalidArgument unless the reward model can read whatever the policy writes.
void require_same_tokens(const ModelFiles& policy, const ModelFiles& reward,
                         std::string_view key = "reward.from");

[[nodiscard]] std::string fingerprint_of(std::span<const Sequence> rows);

}  // namespace troupe::train::rlhf
