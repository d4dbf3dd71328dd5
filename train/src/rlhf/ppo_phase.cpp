#include "data/examples.hpp"
#include "files/json.hpp"
#include "files/output_file.hpp"
#include "rlhf/inputs.hpp"
#include "rlhf/phases.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace troupe::train::rlhf {
namespace {

constexpr std::size_t most_default_answer_tokens = 256;
constexpr int samples_version = 1;

struct Prompts {
  std::vector<Row> rows;
  std::vector<std::string> texts;  ///< Each one's last message.
};

/// How a sequence is divided between a prompt and its answer.
struct Room {
  Room(const Config& config, const ChatModel& policy, const ChatModel& judge)
      : length{std::min(policy.sequence_length(config), judge.sequence_length(config))},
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

/// All that the groups are asked about.
struct PpoTask {
  const Session& session;
  const ChatModel& policy;
  std::size_t answer_tokens = 0;
  Prompts train;
  Prompts held_out;
};

/// A prompt that is cut is another prompt, so one that is too long is left out.
Prompts encode_prompts(const PpoTask& task, std::string_view key, const Preferences& preferences,
                       const Room& room) {
  Prompts prompts;
  for (const Preference& preference : preferences) {
    std::vector<std::int32_t> tokens = task.policy.encoder.encode_prompt(preference.prompt);
    require_in_vocabulary(tokens, task.policy.files.shape.vocabulary);
    if (!room.fits(tokens.size())) continue;
    prompts.rows.push_back(Row::of_last_token(std::move(tokens)));
    prompts.texts.push_back(preference.prompt.back().content);
  }
  if (prompts.rows.size() == preferences.size()) return prompts;
  const std::string fault = room.fault(key, preferences.size() - prompts.rows.size(), preferences.size());
  if (prompts.rows.empty()) throw InvalidArgument{fault};
  task.session.notify(fault + ", so they are left out");
  return prompts;
}

class PpoLearner final : public Learner {
 public:
  PpoLearner(const PpoTask& task, std::span<const ModelGroup> groups)
      : task_{task},
        settings_{task.session.config.of(Phase::Ppo)},
        ppo_{task.session.config.ppo},
        policy_{groups[0]},
        reference_{groups[1]},
        critic_{groups[2]},
        reward_{groups[3]} {}

  Metrics learn(const CourseStep& step) override {
    Texts prompts(step.items.size());
    std::ranges::transform(step.items, prompts.begin(),
                           [&](std::size_t item) { return task_.train.rows[item].tokens; });
    Experience experience = sample(policy_, prompts, step.position);
    compare_with_reference(experience);
    experience.values = critic_.evaluate(experience.rows);

    Metrics metrics{{"reward", mean_of_sums(experience.scores)}, {"kl", experience.divergence()}};
    for (const Row& row : experience.rows) {
      metrics["tokens"] += static_cast<double>(row.tokens.size());
      metrics["answer_tokens"] += static_cast<double>(row.count);
    }
    const auto clamped = std::ranges::count_if(
        experience.scores, [&](const auto& score) { return std::abs(score[0]) > ppo_.score_clip; });
    metrics["clamped"] = static_cast<double>(clamped) / static_cast<double>(prompts.size());
    const auto [for_policy, for_critic] = experience.exercises(ppo_);
    const auto update = [&](const ModelGroup& group, const Exercise& exercise, double rate,
                            const std::string& prefix) {
      for (std::size_t pass = 1; pass <= ppo_.passes; ++pass) {
        const TokenModel::Lesson lesson = group.learn(exercise, step.updates_before + pass, rate);
        metrics[prefix + "loss"] += exercise.loss(lesson.outputs) / static_cast<double>(ppo_.passes);
        metrics[prefix + "grad_norm"] += lesson.gradient_norm / static_cast<double>(ppo_.passes);
      }
    };
    update(policy_, for_policy, step.learning_rate, "");
    update(critic_, for_critic, critic_rate(step), "critic_");
    return metrics;
  }

  Metrics validate() override {
    Texts prompts(task_.held_out.rows.size());
    std::ranges::transform(task_.held_out.rows, prompts.begin(), &Row::tokens);
    constexpr std::uint64_t past_training = std::uint64_t{1} << 62U;
    const Experience before = sample(reference_, prompts, past_training);
    Experience after = sample(policy_, prompts, past_training);
    compare_with_reference(after);
    write_samples(before, after);
    return {{"validation_reward_before", mean_of_sums(before.scores)},
            {"validation_reward", mean_of_sums(after.scores)},
            {"validation_kl", after.divergence()}};
  }

 private:
  [[nodiscard]] bool has_ended(const Row& row) const {
    return std::ranges::count(task_.policy.files.end_tokens, row.tokens.back()) != 0;
  }

  /// Answers and their scores. What a prompt draws depends on the seed and its position in the run alone.
  [[nodiscard]] Experience sample(const ModelGroup& writer, const Texts& prompts,
                                  std::uint64_t position) const {
    const std::uint64_t seed = settings_.run.seed * 0x9E37'79B9'7F4A'7C15 + position;
    const Texts answers = writer.answer({prompts, task_.answer_tokens, task_.policy.files.end_tokens, seed});
    Experience experience;
    std::vector<Row> closed;
    for (const std::vector<std::int32_t>& answer : answers) {
      const Row& row = experience.rows.emplace_back(Row::of_answer(prompts[closed.size()], answer));
      // The reward model learned to score at the format's end token, so every answer is shown with it.
      std::vector<std::int32_t> tokens = row.tokens;
      if (has_ended(row)) tokens.pop_back();
      tokens.push_back(task_.policy.encoder.end_token());
      closed.push_back(Row::of_last_token(std::move(tokens)));
    }
    experience.scores = reward_.evaluate(closed);
    return experience;
  }

  void compare_with_reference(Experience& experience) const {
    experience.log_probabilities = policy_.evaluate(experience.rows);
    experience.reference_log_probabilities = reference_.evaluate(experience.rows);
  }

  /// The policy's schedule, scaled to the critic's peak.
  [[nodiscard]] double critic_rate(const CourseStep& step) const {
    const double peak = settings_.optimizer.learning_rate;
    return ppo_.critic_learning_rate.value_or(peak) * (peak == 0 ? 1 : step.learning_rate / peak);
  }

  [[nodiscard]] std::string answer_text(const Row& row) const {
    std::string text = task_.policy.encoder.tokenizer().decode(
        std::span{row.tokens}.subspan(row.first + 1, row.count - (has_ended(row) ? 1 : 0)));
    if (task_.session.config.data.chat_format == ChatFormat::Plain && text.starts_with(' ')) text.erase(0, 1);
    return text;
  }

  void write_samples(const Experience& before, const Experience& after) const {
    std::string lines;
    for (std::size_t index = 0; index < after.rows.size(); ++index) {
      const nlohmann::ordered_json line{
          {"prompt", task_.held_out.texts[index]},   {"before", answer_text(before.rows[index])},
          {"after", answer_text(after.rows[index])}, {"reward_before", before.scores[index][0]},
          {"reward_after", after.scores[index][0]},  {"version", samples_version}};
      lines += line.dump() + "\n";
    }
    write_atomically(folder_of(task_.session.config, Phase::Ppo) / "samples.jsonl", lines);
  }

  const PpoTask& task_;
  const PhaseConfig& settings_;
  const PpoConfig& ppo_;
  const ModelGroup& policy_;
  const ModelGroup& reference_;
  const ModelGroup& critic_;
  const ModelGroup& reward_;
};

/// Policy, reference, critic and reward model.
std::vector<ModelPlan> plan_four_models(const PpoTask& task, const ChatModel& judge) {
  const PhaseConfig& settings = task.session.config.of(Phase::Ppo);
  const std::filesystem::path folder = folder_of(task.session.config, Phase::Ppo);
  const std::size_t most_inputs =
      std::max(longest_of(task.train.rows), longest_of(task.held_out.rows)) + task.answer_tokens + 1;
  const ModelPlan reference = ModelPlan::of(task.policy.files, task.policy.folder, settings, most_inputs);
  const ModelPlan reward = ModelPlan::of(judge.files, judge.folder, settings, most_inputs);
  ModelPlan policy = reference;
  policy.checkpoints = folder / "checkpoints";
  ModelPlan critic = reward;
  critic.checkpoints = folder / "critic/checkpoints";
  ++critic.keep_checkpoints;  // It is saved first, and the policy's newest must still have its partner.
  return {policy, reference, critic, reward};
}

}  // namespace

void require_room_for_answers(const Config& config, const ChatModel& policy, const ChatModel& judge,
                              std::string_view key, const Preferences& rows) {
  const Room room{config, policy, judge};
  const auto fits = [&](const Preference& row) {
    return room.fits(policy.encoder.encode_prompt(row.prompt).size());
  };
  if (!rows.empty() && std::ranges::none_of(rows, fits))
    throw InvalidArgument{room.fault(key, rows.size(), rows.size())};
}

void optimize_policy(const Session& session) {
  const ChatModel policy = ChatModel::made_by(Phase::Sft, session.config);
  const ChatModel judge = ChatModel::made_by(Phase::Reward, session.config);
  if (!judge.files.scores) throw InvalidData{judge.folder.string() + " is no reward model; step 2 makes one"};
  require_same_tokens(policy.files, judge.files);

  const Room room{session.config, policy, judge};
  PpoTask task{session, policy, room.answer_tokens};
  task.train = encode_prompts(task, "data.train", session.rows, room);
  task.held_out = encode_prompts(task, "data.validation", session.held_out, room);
  run_course(session, {.models = plan_four_models(task, judge),
                       .items = task.train.rows.size(),
                       .updates_per_step = session.config.ppo.passes,
                       .fingerprints = {{"step 1's model", policy.fingerprint()},
                                        {"step 2's model", judge.fingerprint()},
                                        {"its part of the rows", fingerprint_of(task.train.rows)}},
                       .headline = {"reward", "kl", "clamped", "critic_loss", "validation_reward_before",
                                    "validation_reward", "validation_kl"},
                       .start = [&](std::span<const ModelGroup> groups) {
                         return std::make_unique<PpoLearner>(task, groups);
                       }});
}

}  // namespace troupe::train::rlhf
