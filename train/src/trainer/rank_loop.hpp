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
  std::string model_folder;  ///< The weights if there is no checkpoint, or empty for new ones.
  Samples train;
  Samples validation;

  [[nodiscard]] EngineOptions engine_options(const ModelShape& shape, compute::Rank rank) const;

  MSGPACK_DEFINE(optimizer.learning_rate, optimizer.beta1, optimizer.beta2, optimizer.epsilon,
                 optimizer.weight_decay, optimizer.clip_norm, optimizer.schedule, optimizer.warmup_steps,
                 optimizer.final_learning_rate, run.steps, run.batch, run.micro_batch, run.workers,
                 run.zero_stage, run.precision, run.seed, run.output, run.checkpoint_every, run.recompute,
                 run.tensor_split, sequence_length, shuffle, model_texts, model_folder, train, validation,
                 run.keep_checkpoints)
};

/// The built-in trainer, a gang function. It goes on from the gang's newest checkpoint, and returns the step
/// of the last one that it saved. Rank 0 writes the metrics.
std::uint64_t train_language_model(Member& member, const RunPlan& plan);

}  // namespace troupe::train
