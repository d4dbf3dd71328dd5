#include "data/examples.hpp"
#include "rlhf/inputs.hpp"
#include "rlhf/phases.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace troupe::train::rlhf {
namespace {

/// Two rows for each preference that can teach something, the chosen answer first.
std::vector<Row> encode_pairs(const Session& session, std::string_view key, const Preferences& preferences,
                              const ChatModel& model) {
  const std::size_t length = model.sequence_length(session.config);
  std::vector<Row> rows;
  std::size_t truncated = 0;
  for (const Preference& preference : preferences) {
    std::vector<std::int32_t> chosen = model.encoder.encode(preference.answered(preference.chosen)).tokens;
    std::vector<std::int32_t> rejected =
        model.encoder.encode(preference.answered(preference.rejected)).tokens;
    if (std::max(chosen.size(), rejected.size()) > length) ++truncated;
    for (auto* tokens : {&chosen, &rejected}) {
      tokens->resize(std::min(tokens->size(), length));
      require_in_vocabulary(*tokens, model.files.shape.vocabulary);
    }
    if (chosen == rejected) continue;
    rows.push_back(Row::of_last_token(std::move(chosen)));
    rows.push_back(Row::of_last_token(std::move(rejected)));
  }
  const std::size_t alike = preferences.size() - rows.size() / 2;
  if (truncated != 0) {
    session.notify(fmt::format("{}: {} of {} pairs are truncated to the data.sequence_length of {}", key,
                               truncated, preferences.size(), length));
  }
  if (alike == 0) return rows;
  const std::string fault = fmt::format("{}: in {} of {} pairs the answers do not differ within {} tokens",
                                        key, alike, preferences.size(), length);
  if (rows.empty()) throw InvalidData{fault};
  session.notify(fault + ", so they are left out");
  return rows;
}

class RewardLearner final : public Learner {
 public:
  RewardLearner(const ModelGroup& model, const std::vector<Row>& pairs, const std::vector<Row>& held_out,
                double centering)
      : model_{model}, pairs_{pairs}, held_out_{held_out}, centering_{centering} {}

  Metrics learn(const CourseStep& step) override {
    Exercise exercise{.centering = centering_};
    std::size_t tokens = 0;
    for (const std::size_t pair : step.items) {
      for (const Row& row : std::span{pairs_}.subspan(2 * pair, 2))
        tokens += exercise.rows.emplace_back(row).tokens.size();
    }
    const TokenModel::Lesson lesson = model_.learn(exercise, step.number, step.learning_rate);
    return {{"loss", exercise.loss(lesson.outputs)},
            {"accuracy", ranking_accuracy(lesson.outputs)},
            {"mean_score", mean_of_sums(lesson.outputs)},
            {"grad_norm", lesson.gradient_norm},
            {"tokens", static_cast<double>(tokens)}};
  }

  Metrics validate() override {
    const Series scores = model_.evaluate(held_out_);
    return {{"validation_loss", Exercise{.rows = held_out_}.loss(scores)},
            {"validation_accuracy", ranking_accuracy(scores)}};
  }

 private:
  const ModelGroup& model_;
  const std::vector<Row>& pairs_;
  const std::vector<Row>& held_out_;
  double centering_;
};

}  // namespace

void train_reward_model(const Session& session) {
  const ChatModel base = ChatModel::reward_base(session.config);
  static_cast<void>(
      open_weights(base.folder, base.files.layout()));  // So that one rank need not name a fault.
  const std::vector<Row> pairs = encode_pairs(session, "data.train", session.rows, base);
  const std::vector<Row> held_out = encode_pairs(session, "data.validation", session.held_out, base);

  ModelPlan plan = ModelPlan::of(base.files.with_score_head(), base.folder, session.config.of(Phase::Reward),
                                 std::max(longest_of(pairs), longest_of(held_out)));
  plan.checkpoints = folder_of(session.config, Phase::Reward) / "checkpoints";
  plan.rows_together = 2;
  run_course(session,
             {.models = {plan},
              .items = pairs.size() / 2,
              .fingerprints = {{"the model that it starts from", base.fingerprint()},
                               {"its part of the rows", fingerprint_of(pairs)}},
              .headline = {"loss", "accuracy", "mean_score", "validation_loss", "validation_accuracy"},
              .start = [&](std::span<const ModelGroup> groups) {
                return std::make_unique<RewardLearner>(groups[0], pairs, held_out,
                                                       session.config.reward_centering);
              }});
}

}  // namespace troupe::train::rlhf
