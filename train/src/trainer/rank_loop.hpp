#pragma once

#include <troupe/train/gang.hpp>

#include "engine.hpp"
#include "trainer/share_reader.hpp"

#include <map>
#include <string>

MSGPACK_ADD_ENUM(troupe::train::Precision)
MSGPACK_ADD_ENUM(troupe::train::Schedule)

namespace troupe::train {

/// What every rank is told. The driver has checked all of it.
struct RunPlan {
  OptimizerConfig optimizer;
  RunConfig run;
  std::size_t sequence_length = 0;
  bool shuffle = true;
  std::map<std::string, std::string> model_texts;
  std::string model_folder;        ///< The starting weights, or empty for new ones.
  std::uint64_t resumed_step = 0;  ///< The checkpoint to start from instead, unless 0.
  Samples train;
  Samples validation;

  [[nodiscard]] EngineOptions engine_options(const ModelShape& shape) const;

  MSGPACK_DEFINE(optimizer.learning_rate, optimizer.beta1, optimizer.beta2, optimizer.epsilon,
                 optimizer.weight_decay, optimizer.clip_norm, optimizer.schedule, optimizer.warmup_steps,
                 optimizer.final_learning_rate, run.steps, run.batch, run.micro_batch, run.workers,
                 run.zero_stage, run.precision, run.seed, run.output, run.checkpoint_every,
                 run.keep_checkpoints, sequence_length, shuffle, model_texts, model_folder, resumed_step,
                 train, validation)
};

/// The built-in trainer, a gang function. Rank 0 writes the metrics and each checkpoint's manifest.
void train_language_model(Member& member, const RunPlan& plan);

}  // namespace troupe::train
