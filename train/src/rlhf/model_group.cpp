#include "rlhf/model_group.hpp"

#include "checkpoint/spare.hpp"
#include "registration.hpp"

#include <algorithm>

namespace troupe::train::rlhf {
namespace {

struct Homework {
  Exercise exercise;
  std::uint64_t update = 0;
  double learning_rate = 0;

  MSGPACK_DEFINE(exercise, update, learning_rate)
};

struct Progress {
  RunRecord record;

  MSGPACK_DEFINE(record.step, record.learning_rate, record.data.sequences_taken, record.data.shuffle,
                 record.data.seed, record.notes)
};

ParameterSource first_weights(const std::string& folder) {
  const ModelFiles files = ModelFiles::read(folder);
  return [has_head = files.scores, stored = open_weights(folder, files.layout())](
             const Parameter& parameter, std::size_t first, std::span<float> values) {
    if (parameter.name == score_head_name && !has_head) {
      std::ranges::fill(values, 0.0F);
    } else {
      stored(parameter, first, values);
    }
  };
}

void load_on_rank(Member& member, const ModelPlan& plan) {
  const bool resumes = !plan.checkpoints.empty() && Checkpoints{plan.checkpoints}.newest();
  member.keep<ModelPlan>(plan);
  auto& model =
      member.keep<TokenModel>(plan.options(), resumes ? ParameterSource{} : first_weights(plan.source),
                              member.device(), member.collective());
  if (resumes) Checkpoints{plan.checkpoints}.restore(model.optimizer());
}

Series evaluate_on_rank(Member& member, const std::vector<Row>& rows) {
  return member.kept<TokenModel>().evaluate(rows);
}

TokenModel::Lesson learn_on_rank(Member& member, const Homework& work) {
  return member.kept<TokenModel>().learn(work.exercise.rows, work.exercise.slopes(), work.update,
                                         work.learning_rate);
}

Texts answer_on_rank(Member& member, const Questions& asked) {
  return member.kept<TokenModel>().answer(asked.prompts, asked.most_tokens, asked.end_tokens, asked.seed);
}

void save_on_rank(Member& member, const Progress& progress) {
  const ModelPlan& plan = member.kept<ModelPlan>();
  RunRecord record = progress.record;
  record.model_texts = plan.texts;
  Checkpoints{plan.checkpoints, plan.keep_checkpoints}.save(member.kept<TokenModel>().optimizer(), record);
}

template <class Item>
std::vector<Item> in_rank_order(std::vector<std::vector<Item>> shares) {
  std::vector<Item> whole;
  for (std::vector<Item>& share : shares) std::ranges::move(share, std::back_inserter(whole));
  return whole;
}

}  // namespace

ModelPlan ModelPlan::of(const ModelFiles& files, const std::filesystem::path& source,
                        const PhaseConfig& phase, std::size_t most_inputs) {
  const RunConfig& run = phase.run;
  return {.texts = files.texts,
          .source = std::filesystem::absolute(source),
          .keep_checkpoints = with_spare(run.keep_checkpoints),
          .adamw = phase.optimizer,
          .zero_stage = run.zero_stage,
          .bf16 = run.precision == Precision::Bf16,
          .recompute = run.recompute,
          .sets_per_pass =
              std::min((run.batch + run.workers - 1) / run.workers, run.micro_batch.value_or(SIZE_MAX)),
          .most_inputs = most_inputs};
}

TokenModelOptions ModelPlan::options() const {
  const ModelFiles files = ModelFiles::parse(texts, source);
  return {.shape = files.shape,
          .scores = files.scores,
          .trained = !checkpoints.empty(),
          .optimizer = {adamw, zero_stage, bf16 ? Precision::Bf16 : Precision::Fp32},
          .recompute = recompute,
          .rows_together = rows_together,
          .sets_per_pass = sets_per_pass,
          .most_inputs = most_inputs};
}

ModelGroup::ModelGroup(Gang& gang, const ModelPlan& plan) : gang_{gang} { gang_.run<load_on_rank>(plan); }

Series ModelGroup::evaluate(const std::vector<Row>& rows) const {
  return in_rank_order(gang_.call<evaluate_on_rank>(rows));
}

TokenModel::Lesson ModelGroup::learn(const Exercise& exercise, std::uint64_t update,
                                     double learning_rate) const {
  TokenModel::Lesson whole;
  for (TokenModel::Lesson& share : gang_.call<learn_on_rank>({exercise, update, learning_rate})) {
    std::ranges::move(share.outputs, std::back_inserter(whole.outputs));
    whole.gradient_norm = share.gradient_norm;
  }
  return whole;
}

Texts ModelGroup::answer(const Questions& questions) const {
  return in_rank_order(gang_.call<answer_on_rank>(questions));
}

void ModelGroup::save(const RunRecord& record) const { gang_.run<save_on_rank>({record}); }

void add_model_groups(Registry& code) {
  add_gang_function<load_on_rank>(code, "troupe.rlhf.load");
  add_gang_function<evaluate_on_rank>(code, "troupe.rlhf.evaluate");
  add_gang_function<learn_on_rank>(code, "troupe.rlhf.learn");
  add_gang_function<answer_on_rank>(code, "troupe.rlhf.answer");
  add_gang_function<save_on_rank>(code, "troupe.rlhf.save");
}

}  // namespace troupe::train::rlhf
