#pragma once

#include <troupe/train/gang.hpp>

#include "files/hugging_face.hpp"
#include "rlhf/exercise.hpp"

#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace troupe::train::rlhf {

/// What each rank of a group builds its TokenModel from.
struct ModelPlan {
  std::map<std::string, std::string> texts;  ///< Its config.json says whether the model scores.
  std::string source;  ///< The model folder of its first weights. A score head that this lacks starts at 0.
  std::string checkpoints;  ///< Empty for a model that is not trained. The newest there replaces `source`.
  std::size_t keep_checkpoints = 0;
  OptimizerConfig adamw;
  std::size_t zero_stage = 0;
  bool bf16 = false;
  bool recompute = false;
  std::size_t rows_together = 1;
  std::size_t sets_per_pass = 1;
  std::size_t most_inputs = 0;

  /// For a model that is not trained, in the batches of `phase`.
  [[nodiscard]] static ModelPlan of(const ModelFiles& files, const std::filesystem::path& source,
                                    const PhaseConfig& phase, std::size_t most_inputs);
  [[nodiscard]] TokenModelOptions options() const;

  MSGPACK_DEFINE(texts, source, checkpoints, keep_checkpoints, adamw.beta1, adamw.beta2, adamw.epsilon,
                 adamw.weight_decay, adamw.clip_norm, zero_stage, bf16, recompute, rows_together,
                 sets_per_pass, most_inputs)
};

struct Questions {
  Texts prompts;
  std::size_t most_tokens = 0;
  std::vector<std::int32_t> end_tokens;
  std::uint64_t seed = 0;

  MSGPACK_DEFINE(prompts, most_tokens, end_tokens, seed)
};

/// One model on a gang of its own, which keeps it between calls. Each method is TokenModel's, for the whole
/// batch.
class ModelGroup {
 public:
  /// `gang` must outlive this.
  ModelGroup(Gang& gang, const ModelPlan& plan);

  [[nodiscard]] Series evaluate(const std::vector<Row>& rows) const;
  [[nodiscard]] TokenModel::Lesson learn(const Exercise& exercise, std::uint64_t update,
                                         double learning_rate) const;
  [[nodiscard]] Texts answer(const Questions& questions) const;
  /// Adds the model's own texts to the record.
  void save(const RunRecord& record) const;

 private:
  Gang& gang_;
};

}  // namespace troupe::train::rlhf
