#include "post_training/completion_log.hpp"
#include "post_training/grpo_config.hpp"
#include "post_training/grpo_loss.hpp"
#include "post_training/grpo_prompts.hpp"
#include "post_training/grpo_scoring.hpp"
#include "post_training/rollout_engines.hpp"
#include "registration.hpp"
#include "rlhf/sequence_calls.hpp"
#include "trainer/checkpoint_notes.hpp"
#include "trainer/job_metrics.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace troupe::train::grpo {
namespace {

using rlhf::Sequence;
using rlhf::TokenValues;
using Seconds = std::chrono::duration<double>;

constexpr const char* first_reward_note = "validation_reward_before";

/// All that is known before any worker starts.
struct GrpoSetup {
  const Context& context;
  const Config& config;
  const Policy& policy;
  const TextRewards& rewards;
  const Trainer& trainer;
  std::optional<RewardModel> reward_model;
  std::vector<Prompt> train;
  std::vector<Prompt> held_out;

  /// The policy, its reference if that is a model of its own, and the reward model if there is one.
  [[nodiscard]] std::vector<ModelPlan> plan_models() const {
    std::size_t longest = 0;
    for (const auto* prompts : {&train, &held_out}) {
      for (const Prompt& prompt : *prompts)
        longest = std::max(longest, prompt.tokens.size() + config.max_completion_tokens);
    }
    std::vector<ModelPlan> models = policy.plans(trainer, longest, 1, config.beta != 0);
    for (ModelPlan& model : models) model.temperature = config.temperature;
    if (reward_model)
      models.push_back(Policy::plan_for(trainer, reward_model->files, reward_model->source, longest + 1, 1));
    for (ModelPlan& model : models) model.run.batch *= config.generations;
    return models;
  }
};

double largest_difference(const TokenValues& one, const TokenValues& other) {
  double largest = 0;
  for (std::size_t row = 0; row < one.size(); ++row) {
    for (std::size_t token = 0; token < one[row].size(); ++token)
      largest = std::max(largest, std::abs(one[row][token] - other[row][token]));
  }
  return largest;
}

class Grpo final : public rlhf::RowAlgorithm {
 public:
  Grpo(const GrpoSetup& setup, const std::vector<ModelPlan>& models)
      : RowAlgorithm{setup.policy.row_order(setup.held_out.size()),
                     {models, setup.train.size()},
                     setup.policy.fingerprints("GRPO", fingerprint_of(setup.train))},
        setup_{setup},
        config_{setup.config},
        engine_plan_{plan_engines(setup.context, config_, models.front(), setup.policy.start().files,
                                  models.size() + 1)} {}

  [[nodiscard]] std::size_t count_gpu_users() const override {
    return count_models() + (config_.engine_gpus == EngineGpus::Shared ? 1 : 0);
  }

  [[nodiscard]] ValidationMetric validation_metric() const override {
    return {"validation_reward", true, RowAlgorithm::validation_metric().data};
  }

  void check_start(const std::optional<RunRecord>& saved, const std::string& path) override {
    RowAlgorithm::check_start(saved, path);
    if (!saved) return;
    setup_.policy.start().require_same_as(*saved, path);
    // Damaged notes are refused before any worker starts.
    rlhf::updates_in(*saved, path);
    number_in_note<double>(*saved, first_reward_note, path);
  }

  void release_workers() override {
    prefetched_.reset();
    engines_.reset();
  }

  void start(std::span<const ModelGroup> groups, const RunRecord& done) override {
    RowAlgorithm::start(groups, done);
    engines_ = std::make_unique<RolloutEngines>(setup_.context, engine_plan_, model(0));
    steps_ = done.step;
    updates_ = rlhf::updates_in(done);
    if (const auto reward = number_in_note<double>(done, first_reward_note)) first_reward_ = reward;
    if (done.step != 0 || setup_.held_out.empty()) return;
    first_reward_ = validate().at("validation_reward");
    setup_.trainer.notify(fmt::format("Validation reward {:.4f} before training", *first_reward_));
  }

  void describe(RunRecord& record) const override {
    RowAlgorithm::describe(record);
    record.notes[rlhf::updates_note] = std::to_string(updates_);
    if (first_reward_) record.notes[first_reward_note] = fmt::to_string(*first_reward_);
  }

  /// GRPO-1 (bounded staleness): a step's completions come from the policy of at most `max_staleness` steps
  /// ago.
  Metrics step(const TrainingStep& step) override {
    const auto began = std::chrono::steady_clock::now();
    const std::unique_ptr<Rollouts> rollouts =
        prefetched_ ? std::move(prefetched_) : begin_rollouts(step.position);
    const std::vector<Completion>& completions = rollouts->wait();
    const Seconds generating = std::chrono::steady_clock::now() - began;
    if (config_.max_staleness != 0 && !step.is_last)
      prefetched_ = begin_rollouts(step.position + config_.training.run.batch);

    const ScoredCompletions scored = score(prompts_at(step.position), completions);
    const std::vector<double> advantages =
        group_advantages(scored.rewards, config_.generations, config_.scale_rewards);
    if (config_.log_completions)
      log_completions(setup_.trainer.folder().path(), step.number, scored.inputs, completions, scored.rewards,
                      advantages);
    const std::uint64_t staleness = steps_ - rollouts->policy_step();
    Metrics metrics = update_policy(scored.sequences, completions, advantages, staleness, step.learning_rate);
    ++steps_;

    metrics.insert(scored.means.begin(), scored.means.end());
    const double share = 1 / static_cast<double>(completions.size());
    for (std::size_t index = 0; index < completions.size(); ++index) {
      metrics["tokens"] += static_cast<double>(scored.sequences[index].tokens.size());
      metrics["completion_length"] += share * static_cast<double>(scored.sequences[index].count);
      metrics["truncated"] += scored.inputs[index].finished ? 0 : share;
      metrics["zero_advantage"] += advantages[index] == 0 ? share : 0;
    }
    warn_if_stuck(advantages, step.is_last);
    metrics["staleness"] = static_cast<double>(staleness);
    metrics["generation_s"] = generating.count();
    return metrics;
  }

  /// Each held-out prompt gets its likeliest completion.
  Metrics validate() override {
    if (setup_.held_out.empty()) return {};
    if (prefetched_) static_cast<void>(prefetched_->wait());
    std::vector<const Prompt*> prompts;
    std::vector<GenerationRequest> requests;
    for (const Prompt& prompt : setup_.held_out) {
      prompts.push_back(&prompt);
      requests.push_back(request_for(prompt));
      requests.back().temperature = 0;
    }
    const std::unique_ptr<Rollouts> rollouts = engines_->begin(std::move(requests), steps_);
    const ScoredCompletions scored = score(prompts, rollouts->wait());
    Metrics metrics;
    for (const auto& [name, mean] : scored.means) metrics["validation_" + name] = mean;
    if (first_reward_) metrics[first_reward_note] = *first_reward_;
    return metrics;
  }

 private:
  void warn_if_stuck(std::span<const double> advantages, bool is_last) {
    constexpr std::uint64_t patience = 10;
    const bool has_advantage =
        std::ranges::any_of(advantages, [](double advantage) { return advantage != 0; });
    zero_advantage_steps_ = has_advantage ? 0 : zero_advantage_steps_ + 1;
    const bool ends_a_short_stuck_run = is_last && zero_advantage_steps_ == steps_ && steps_ < patience;
    if (zero_advantage_steps_ != patience && !ends_a_short_stuck_run) return;
    setup_.trainer.notify(
        fmt::format("For {} steps, all the completions of each prompt have had the same reward, so nothing "
                    "was learned. Set "
                    "grpo.log_completions to see them",
                    zero_advantage_steps_));
  }

  /// One for each completion of the batch.
  [[nodiscard]] std::vector<const Prompt*> prompts_at(std::uint64_t position) const {
    std::vector<const Prompt*> prompts;
    for (const std::size_t item : items_at(position))
      prompts.insert(prompts.end(), config_.generations, &setup_.train[item]);
    return prompts;
  }

  [[nodiscard]] GenerationRequest request_for(const Prompt& prompt) const {
    return {.prompt = prompt.tokens,
            .max_tokens = config_.max_completion_tokens,
            .temperature = config_.temperature,
            .top_k = config_.top_k,
            .top_p = config_.top_p,
            .tempered_log_probabilities = true,
            .trim_leading_space = setup_.policy.has_space_before_answer()};
  }

  /// What a completion draws depends on the seed and its position in the run alone.
  [[nodiscard]] std::unique_ptr<Rollouts> begin_rollouts(std::uint64_t position) {
    std::uint64_t seed = config_.training.run.seed * 0x9E37'79B9'7F4A'7C15 + position * config_.generations;
    std::vector<GenerationRequest> requests;
    for (const Prompt* prompt : prompts_at(position)) {
      requests.push_back(request_for(*prompt));
      requests.back().seed = seed++;
    }
    return engines_->begin(std::move(requests), steps_);
  }

  [[nodiscard]] ScoredCompletions score(const std::vector<const Prompt*>& prompts,
                                        const std::vector<Completion>& completions) const {
    const ModelGroup* reward_model = setup_.reward_model ? &groups().back() : nullptr;
    return CompletionScorer{config_, setup_.rewards, reward_model, setup_.policy.end_token()}.score(
        prompts, completions);
  }

  [[nodiscard]] Metrics update_policy(const std::vector<Sequence>& sequences,
                                      const std::vector<Completion>& completions,
                                      const std::vector<double>& advantages, std::uint64_t staleness,
                                      double learning_rate) {
    CompletionBatch batch{.beta = config_.beta,
                          .epsilon_low = config_.epsilon,
                          .epsilon_high = config_.epsilon_high.value_or(config_.epsilon)};
    const std::vector<double> weights = token_weights(sequences, config_);
    TokenValues sampled;
    for (std::size_t index = 0; index < sequences.size(); ++index) {
      if (advantages[index] == 0 && config_.beta == 0) continue;  // Its loss and its gradient are 0.
      batch.sequences.push_back(sequences[index]);
      batch.advantages.push_back(advantages[index]);
      batch.weights.push_back(weights[index]);
      std::ranges::transform(completions[index].tokens, std::back_inserter(sampled.emplace_back()),
                             &GeneratedToken::log_probability);
    }
    if (staleness != 0) batch.old_outputs = sampled;
    if (config_.beta != 0)
      batch.reference = reference_log_probabilities(setup_.policy, groups(), batch.sequences);

    Metrics means;
    const double share = 1 / static_cast<double>(config_.iterations);
    for (std::size_t iteration = 0; iteration < config_.iterations; ++iteration) {
      rlhf::UpdateResult result = rlhf::update_model(model(0), batch, ++updates_, learning_rate);
      for (const auto& [name, value] : batch.metrics(result.outputs)) means[name] += share * value;
      means["grad_norm"] += share * result.gradient_norm;
      if (iteration == 0) means["sampling_gap"] = largest_difference(sampled, result.outputs);
      if (batch.old_outputs.empty()) batch.old_outputs = std::move(result.outputs);
    }
    return means;
  }

  const GrpoSetup& setup_;
  const Config& config_;
  PoolPlan engine_plan_;
  std::unique_ptr<RolloutEngines> engines_;
  std::unique_ptr<Rollouts> prefetched_;  ///< The next step's, if they were begun during this one.
  std::uint64_t steps_ = 0;
  std::uint64_t updates_ = 0;               ///< Of the optimizer.
  std::uint64_t zero_advantage_steps_ = 0;  ///< The latest ones, in which every advantage was 0.
  std::optional<double> first_reward_;
};

}  // namespace

std::filesystem::path run(const Context& context, const Config& config, const RunOptions& options,
                          const RewardFunctions& functions) {
  require_added(context);
  check_settings(config);
  const train::Config& training = config.training;
  const TextRewards rewards{context, config, functions};
  const Policy policy{training, options};
  const RunOptions reporting = with_job_metrics(options);
  Trainer trainer{context, training.optimizer, training.run, reporting};
  trainer.notify(policy.describe_format());

  GrpoSetup setup{context, config, policy, rewards, trainer};
  std::size_t length = training.data.sequence_length.value_or(policy.start().files.shape.context);
  if (!config.reward_model.empty()) {
    // It reads an end token after a completion that was cut short.
    setup.reward_model = find_reward_model(config, policy, options.hub);
    length = std::min(length, setup.reward_model->files.shape.context - 1);
  }
  PromptReader reader{config, policy, rewards, length};
  setup.train = reader.read(context, "data.train", training.data.train, trainer);
  setup.held_out = reader.read(context, "data.validation", training.data.validation, trainer);
  Grpo algorithm{setup, setup.plan_models()};
  return trainer.run(algorithm);
}

void add_to(Registry& code) {
  rlhf::add_update_call<CompletionBatch>(code, "troupe.grpo.update");
  add_weight_publishing(code);
}

}  // namespace troupe::train::grpo
