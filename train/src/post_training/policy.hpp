#pragma once

#include "language/starting_model.hpp"
#include "rlhf/row_algorithm.hpp"
#include "rlhf/sequence.hpp"

#include "chat/chat.hpp"

namespace troupe::train {

/// The model that DPO or GRPO tunes: how it reads text, and how it and its reference are laid out.
///
/// Text is put in `data.chat_format`, or else in the model's own. A model that has none takes it as it is.
class Policy {
 public:
  /// Downloads what is missing, and checks the config against the model.
  Policy(const Config& config, const RunOptions& options);

  [[nodiscard]] const StartingModel& start() const { return start_; }
  [[nodiscard]] const Tokenizer& tokenizer() const { return tokenizer_; }
  /// A sentence for the user on how text is read.
  [[nodiscard]] std::string describe_format() const;
  [[nodiscard]] bool has_space_before_answer() const {
    return chat_ && chat_->style().has_space_before_answer();
  }
  /// What an answer ends with, if the model has such a token.
  [[nodiscard]] std::optional<std::int32_t> end_token() const;

  /// These two throw InvalidData for messages that the model has no format for. Each adds what it leaves out
  /// to `warnings`.
  [[nodiscard]] std::vector<std::int32_t> encode_prompt(const Conversation& prompt,
                                                        std::set<std::string>& warnings) const;
  /// With the answer's end token.
  [[nodiscard]] std::vector<std::int32_t> encode_answered(Conversation prompt, const Message& answer,
                                                          std::set<std::string>& warnings) const;

  /// For a model that is not trained, with sequences of up to `longest` tokens. Passes are filled by tokens.
  [[nodiscard]] static ModelPlan plan_for(const Trainer& trainer, const ModelFiles& files,
                                          const ModelSource& source, std::size_t longest,
                                          std::size_t sequences_per_item);
  /// The policy, and with `needs_reference` the model that it starts from. If that is the policy without its
  /// adapter, the policy stands for it too, and there is no second plan.
  [[nodiscard]] std::vector<ModelPlan> plans(const Trainer& trainer, std::size_t longest,
                                             std::size_t sequences_per_item, bool needs_reference) const;
  [[nodiscard]] bool is_own_reference() const { return config_.lora && start_.lora_from.empty(); }

  [[nodiscard]] rlhf::RowOrder row_order(std::size_t held_out) const;
  [[nodiscard]] rlhf::RowAlgorithm::Fingerprints fingerprints(std::string_view algorithm,
                                                              std::string rows) const;

 private:
  [[nodiscard]] std::string bare_text(const Conversation& prompt) const;

  const Config& config_;
  StartingModel start_;
  Tokenizer tokenizer_;
  std::optional<ChatEncoder> chat_;
};

/// The log-probabilities that the reference gives. `groups` are those of `policy.plans`, and perhaps more.
[[nodiscard]] rlhf::TokenValues reference_log_probabilities(const Policy& policy,
                                                            std::span<const ModelGroup> groups,
                                                            const std::vector<rlhf::Sequence>& sequences);

/// The files that a key such as data.train names, but for those in the run's own folder.
[[nodiscard]] std::vector<std::string> data_files(const Config& config, std::string_view key,
                                                  const std::vector<std::string>& entries);

}  // namespace troupe::train
