#include "config/config_rules.hpp"
#include "data/examples.hpp"
#include "rlhf/inputs.hpp"
#include "rlhf/loss_batch.hpp"
#include "rlhf/phases.hpp"
#include "rlhf/rlhf_config.hpp"
#include "rlhf/sequence_calls.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

namespace troupe::train::rlhf {
namespace {

/// Two rows for each preference whose answers differ, the chosen answer first.
std::vector<Sequence> encode_pairs(const PhaseInputs& inputs, std::string_view key,
                                   const Preferences& preferences, const ChatModel& model) {
  const std::size_t length = model.sequence_length(inputs.config);
  std::vector<Sequence> rows;
  std::size_t truncated = 0;
  std::set<std::string> warnings;
  const auto encode = [&](const Conversation& conversation) {
    EncodedChat chat = model.encoder.encode(conversation);
    if (warnings.empty() && chat.drop_warning) warnings.insert(*chat.drop_warning);
    warnings.merge(chat.warnings);
    return std::move(chat.tokens);
  };
  for (const Preference& preference : preferences) {
    std::vector<std::int32_t> chosen = encode(preference.answered(preference.chosen));
    std::vector<std::int32_t> rejected = encode(preference.answered(preference.rejected));
    if (std::max(chosen.size(), rejected.size()) > length) ++truncated;
    for (auto* tokens : {&chosen, &rejected}) {
      tokens->resize(std::min(tokens->size(), length));
      require_in_vocabulary(*tokens, model.files.shape.vocabulary);
    }
    if (chosen == rejected) continue;
    rows.push_back(Sequence::of_last_token(std::move(chosen)));
    rows.push_back(Sequence::of_last_token(std::move(rejected)));
  }
  for (const std::string& warning : warnings) inputs.notify(fmt::format("{}: {}", key, warning));
  const std::size_t alike = preferences.size() - rows.size() / 2;
  if (truncated != 0) {
    inputs.notify(fmt::format("{}: {} of {} pairs are truncated to the data.sequence_length of {}", key,
                              truncated, preferences.size(), length));
  }
  if (alike == 0) return rows;
  const std::string fault = fmt::format("{}: in {} of {} pairs the answers do not differ within {} tokens",
                                        key, alike, preferences.size(), length);
  if (rows.empty()) throw InvalidData{fault};
  inputs.notify(fault + ", so they are left out");
  return rows;
}

class RewardModelling final : public PhaseAlgorithm {
 public:
  RewardModelling(const PhaseInputs& inputs, const ModelPlan& plan, Fingerprints fingerprints,
                  const std::vector<Sequence>& pairs, const std::vector<Sequence>& held_out)
      : PhaseAlgorithm{inputs, {{plan}, pairs.size() / 2}, std::move(fingerprints)},
        pairs_{pairs},
        held_out_{held_out} {}

  Metrics step(const TrainingStep& step) override {
    LossBatch batch{.centering = inputs().config.reward_centering};
    std::size_t tokens = 0;
    for (const std::size_t pair : items_at(step.position)) {
      for (const Sequence& sequence : std::span{pairs_}.subspan(2 * pair, 2))
        tokens += batch.sequences.emplace_back(sequence).tokens.size();
    }
    const UpdateResult result = update_model(model(0), batch, step.number, step.learning_rate);
    return {{"loss", batch.loss(result.outputs)},
            {"accuracy", ranking_accuracy(result.outputs)},
            {"mean_score", mean_of_sums(result.outputs)},
            {"grad_norm", result.gradient_norm},
            {"tokens", static_cast<double>(tokens)}};
  }

  Metrics validate() override {
    if (held_out_.empty()) return {};
    const TokenValues scores = evaluate_sequences(model(0), held_out_);
    return {{"validation_loss", LossBatch{.sequences = held_out_}.loss(scores)},
            {"validation_accuracy", ranking_accuracy(scores)}};
  }

 private:
  const std::vector<Sequence>& pairs_;
  const std::vector<Sequence>& held_out_;
};

}  // namespace

void train_reward_model(const PhaseInputs& inputs) {
  const ChatModel base = ChatModel::reward_base(inputs.config, inputs.options.hub);
  static_cast<void>(base.source.weights());  // So that a bad file is reported before any rank starts.
  const std::vector<Sequence> pairs = encode_pairs(inputs, "data.train", inputs.rows, base);
  const std::vector<Sequence> held_out = encode_pairs(inputs, "data.validation", inputs.held_out, base);

  const train::Config config = training_config(inputs.config, Phase::Reward);
  check_tensor_parallel(config.run, base.files.shape);
  const RunOptions options =
      inputs.run_options({"loss", "accuracy", "mean_score", "validation_loss", "validation_accuracy"});
  Trainer trainer{inputs.context, config.optimizer, config.run, options};
  ModelPlan plan = trainer.plan_for(base.files.with_score_head(), base.source);
  plan.checkpoints = trainer.folder().checkpoints().folder();
  plan.sequences_per_item = 2;
  plan.longest = std::max(longest_of(pairs), longest_of(held_out));
  plan.packed_length = config.data.packing ? base.sequence_length(inputs.config) : 0;
  RewardModelling algorithm{inputs,
                            plan,
                            {{"the model that it starts from", base.fingerprint()},
                             {"its part of the rows", fingerprint_of(pairs)}},
                            pairs,
                            held_out};
  trainer.run(algorithm);
}

}  // namespace troupe::train::rlhf
