#include "config/config_rules.hpp"
#include "data/examples.hpp"
#include "files/json.hpp"
#include "files/output_file.hpp"
#include "rlhf/inputs.hpp"
#include "rlhf/loss_batch.hpp"
#include "rlhf/phases.hpp"
#include "rlhf/rlhf_config.hpp"
#include "rlhf/sequence_calls.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace troupe::train::rlhf {
namespace {

constexpr std::size_t most_default_answer_tokens = 256;
constexpr int samples_version = 1;

struct Prompts {
  std::vector<Sequence> rows;
  std::vector<std::string> texts;  ///< Each one's last message.
};

/// How a sequence is divided between a prompt and its answer.
struct TokenBudget {
  TokenBudget(const Config& config, const ChatModel& policy, const ChatModel& scorer)
      : length{std::min(policy.sequence_length(config), scorer.sequence_length(config))},
        answer_tokens{
            config.ppo.max_answer_tokens.value_or(std::min(length / 2, most_default_answer_tokens))} {}

  [[nodiscard]] bool fits(std::size_t prompt_tokens) const {
    return answer_tokens < length && prompt_tokens < length - answer_tokens;
  }

  [[nodiscard]] std::string fault(std::string_view key, std::size_t too_long, std::size_t prompts) const {
    return fmt::format(
        "{}: {} of {} prompts leave no room, in a data.sequence_length of {}, for a "
        "ppo.max_answer_tokens of {} and an end token",
        key, too_long, prompts, length, answer_tokens);
  }

  std::size_t length;
  std::size_t answer_tokens;
};

/// The inputs of a PPO run.
struct PpoTask {
  const PhaseInputs& inputs;
  const ChatModel& policy;
  std::size_t answer_tokens = 0;
  Prompts train;
  Prompts held_out;
};

/// Truncating a prompt would change what it asks, so one that is too long is left out.
Prompts encode_prompts(const PpoTask& task, std::string_view key, const Preferences& preferences,
                       const TokenBudget& budget) {
  Prompts prompts;
  for (const Preference& preference : preferences) {
    std::vector<std::int32_t> tokens = task.policy.encoder.encode_prompt(preference.prompt);
    require_in_vocabulary(tokens, task.policy.files.shape.vocabulary);
    if (!budget.fits(tokens.size())) continue;
    prompts.rows.push_back(Sequence::of_last_token(std::move(tokens)));
    prompts.texts.push_back(preference.prompt.back().content);
  }
  if (prompts.rows.size() == preferences.size()) return prompts;
  const std::string fault = budget.fault(key, preferences.size() - prompts.rows.size(), preferences.size());
  if (prompts.rows.empty()) throw InvalidArgument{fault};
  task.inputs.notify(fault + ", so they are left out");
  return prompts;
}

class Ppo final : public PhaseAlgorithm {
 public:
  Ppo(const PpoTask& task, std::vector<ModelPlan> models, Fingerprints fingerprints)
      : PhaseAlgorithm{task.inputs, {std::move(models), task.train.rows.size()}, std::move(fingerprints)},
        task_{task},
        settings_{task.inputs.config.of(Phase::Ppo)},
        ppo_{task.inputs.config.ppo} {}

  [[nodiscard]] ValidationMetric validation_metric() const override {
    return {"validation_reward", true, PhaseAlgorithm::validation_metric().data};
  }

  void keep_validation() override {
    if (!samples_.empty())
      write_atomically(folder_of(task_.inputs.config, Phase::Ppo) / "samples.jsonl", samples_);
  }

  void check_start(const std::optional<RunRecord>& saved, const std::string& path) override {
    PhaseAlgorithm::check_start(saved, path);
    if (saved) updates_in(*saved, path);  // A damaged note is refused before any worker starts.
  }

  void start(std::span<const ModelGroup> groups, const RunRecord& done) override {
    PhaseAlgorithm::start(groups, done);
    updates_ = updates_in(done);
  }

  void describe(RunRecord& record) const override {
    PhaseAlgorithm::describe(record);
    record.notes[updates_note] = std::to_string(updates_);
  }

  Metrics step(const TrainingStep& step) override {
    const std::vector<std::size_t> items = items_at(step.position);
    TokenLists prompts(items.size());
    std::ranges::transform(items, prompts.begin(),
                           [&](std::size_t item) { return task_.train.rows[item].tokens; });
    Rollout rollout = sample(policy(), prompts, step.position);
    compare_with_reference(rollout);
    rollout.values = evaluate_sequences(critic(), rollout.sequences);

    Metrics metrics{{"reward", mean_of_sums(rollout.scores)}, {"kl", rollout.divergence()}};
    for (const Sequence& row : rollout.sequences) {
      metrics["tokens"] += static_cast<double>(row.tokens.size());
      metrics["answer_tokens"] += static_cast<double>(row.count);
    }
    const auto clamped = std::ranges::count_if(
        rollout.scores, [&](const auto& score) { return std::abs(score[0]) > ppo_.score_clip; });
    metrics["clamped"] = static_cast<double>(clamped) / static_cast<double>(prompts.size());
    const auto [for_policy, for_critic] = rollout.batches(ppo_);
    const auto update = [&](const ModelGroup& group, const LossBatch& batch, double rate,
                            const std::string& prefix) {
      for (std::size_t pass = 1; pass <= ppo_.passes; ++pass) {
        const UpdateResult result = update_model(group, batch, updates_ + pass, rate);
        metrics[prefix + "loss"] += batch.loss(result.outputs) / static_cast<double>(ppo_.passes);
        metrics[prefix + "grad_norm"] += result.gradient_norm / static_cast<double>(ppo_.passes);
      }
    };
    update(policy(), for_policy, step.learning_rate, "");
    update(critic(), for_critic, critic_rate(step), "critic_");
    updates_ += ppo_.passes;
    return metrics;
  }

  Metrics validate() override {
    if (task_.held_out.rows.empty()) return {};
    TokenLists prompts(task_.held_out.rows.size());
    std::ranges::transform(task_.held_out.rows, prompts.begin(), &Sequence::tokens);
    constexpr std::uint64_t past_training = std::uint64_t{1} << 62U;
    const Rollout before = sample(reference(), prompts, past_training);
    Rollout after = sample(policy(), prompts, past_training);
    compare_with_reference(after);
    samples_ = sample_lines(before, after);
    return {{"validation_reward_before", mean_of_sums(before.scores)},
            {"validation_reward", mean_of_sums(after.scores)},
            {"validation_kl", after.divergence()}};
  }

 private:
  [[nodiscard]] const ModelGroup& policy() const { return model(0); }
  [[nodiscard]] const ModelGroup& reference() const { return model(1); }
  [[nodiscard]] const ModelGroup& critic() const { return model(2); }
  [[nodiscard]] const ModelGroup& reward_model() const { return model(3); }

  [[nodiscard]] bool has_ended(const Sequence& row) const {
    return std::ranges::count(task_.policy.files.end_tokens, row.tokens.back()) != 0;
  }

  /// Answers and their scores. What a prompt draws depends on the seed and its position in the run alone.
  [[nodiscard]] Rollout sample(const ModelGroup& model_group, const TokenLists& prompts,
                               std::uint64_t position) const {
    const std::uint64_t seed = settings_.run.seed * 0x9E37'79B9'7F4A'7C15 + position;
    const TokenLists answers =
        sample_answers(model_group, {prompts, task_.answer_tokens, task_.policy.files.end_tokens, seed});
    Rollout rollout;
    std::vector<Sequence> closed;
    for (const std::vector<std::int32_t>& answer : answers) {
      const Sequence& row =
          rollout.sequences.emplace_back(Sequence::of_answer(prompts[closed.size()], answer));
      closed.push_back(row.closed_with(task_.policy.encoder.end_token(), has_ended(row)));
    }
    rollout.scores = evaluate_sequences(reward_model(), closed);
    return rollout;
  }

  void compare_with_reference(Rollout& rollout) const {
    rollout.log_probabilities = evaluate_sequences(policy(), rollout.sequences);
    rollout.reference_log_probabilities = evaluate_sequences(reference(), rollout.sequences);
  }

  /// The policy's schedule, scaled to the critic's peak.
  [[nodiscard]] double critic_rate(const TrainingStep& step) const {
    const double peak = settings_.optimizer.learning_rate;
    return ppo_.critic_learning_rate.value_or(peak) * (peak == 0 ? 1 : step.learning_rate / peak);
  }

  [[nodiscard]] std::string answer_text(const Sequence& row) const {
    std::string text = task_.policy.encoder.tokenizer().decode(
        std::span{row.tokens}.subspan(row.first + 1, row.count - (has_ended(row) ? 1 : 0)));
    if (task_.policy.encoder.style().format == ChatFormat::Plain && text.starts_with(' ')) text.erase(0, 1);
    return text;
  }

  [[nodiscard]] std::string sample_lines(const Rollout& before, const Rollout& after) const {
    std::string lines;
    for (std::size_t index = 0; index < after.sequences.size(); ++index) {
      const nlohmann::ordered_json line{
          {"prompt", task_.held_out.texts[index]},        {"before", answer_text(before.sequences[index])},
          {"after", answer_text(after.sequences[index])}, {"reward_before", before.scores[index][0]},
          {"reward_after", after.scores[index][0]},       {"version", samples_version}};
      lines += line.dump() + "\n";
    }
    return lines;
  }

  const PpoTask& task_;
  const PhaseConfig& settings_;
  const PpoConfig& ppo_;
  std::uint64_t updates_ = 0;  ///< Of each optimizer.
  std::string samples_;        ///< Of the last validation.
};

/// Policy, reference, critic and reward model.
std::vector<ModelPlan> plan_four_models(const PpoTask& task, const ChatModel& scorer,
                                        const TokenBudget& budget, const Trainer& trainer) {
  const auto plan_of = [&](const ChatModel& model) {
    check_tensor_parallel(task.inputs.config.of(Phase::Ppo).run, model.files.shape);
    ModelPlan plan = trainer.plan_for(model.files, model.source);
    plan.longest =
        std::max(longest_of(task.train.rows), longest_of(task.held_out.rows)) + task.answer_tokens + 1;
    plan.packed_length = task.inputs.config.data.packing ? budget.length : 0;
    return plan;
  };
  std::vector<ModelPlan> models{plan_of(task.policy), plan_of(task.policy), plan_of(scorer), plan_of(scorer)};
  models[0].checkpoints = trainer.folder().checkpoints().folder();
  models[2].checkpoints = trainer.folder().path() / "critic/checkpoints";
  return models;
}

}  // namespace

void require_room_for_answers(const Config& config, const ChatModel& policy, const ChatModel& scorer,
                              std::string_view key, const Preferences& rows) {
  const TokenBudget budget{config, policy, scorer};
  const auto fits = [&](const Preference& row) {
    return budget.fits(policy.encoder.encode_prompt(row.prompt).size());
  };
  if (!rows.empty() && std::ranges::none_of(rows, fits))
    throw InvalidArgument{budget.fault(key, rows.size(), rows.size())};
}

void optimize_policy(const PhaseInputs& inputs) {
  const ChatModel policy = ChatModel::fine_tuned(inputs.config, inputs.options.hub);
  const ChatModel scorer = ChatModel::made_by(Phase::Reward, inputs.config);
  if (!scorer.files.scores) throw InvalidData{scorer.source.folder + " is no reward model; step 2 makes one"};
  require_same_tokens(policy.files, scorer.files);

  const TokenBudget budget{inputs.config, policy, scorer};
  PpoTask task{inputs, policy, budget.answer_tokens};
  task.train = encode_prompts(task, "data.train", inputs.rows, budget);
  task.held_out = encode_prompts(task, "data.validation", inputs.held_out, budget);

  const train::Config config = training_config(inputs.config, Phase::Ppo);
  const RunOptions options =
      inputs.run_options({"reward", "kl", "clamped", "critic_loss", "validation_reward_before",
                          "validation_reward", "validation_kl"});
  Trainer trainer{inputs.context, config.optimizer, config.run, options};
  Ppo algorithm{task,
                plan_four_models(task, scorer, budget, trainer),
                {{"step 1's model", policy.fingerprint()},
                 {"step 2's model", scorer.fingerprint()},
                 {"its part of the rows", fingerprint_of(task.train.rows)}}};
  trainer.run(algorithm);
}

}  // namespace troupe::train::rlhf
