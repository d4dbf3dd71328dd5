#pragma once

#include <troupe/runtime/array.hpp>

#include "engine/engine.hpp"
#include "engine/pass_plan.hpp"
#include "files/model_source.hpp"

#include <map>
#include <string>

MSGPACK_ADD_ENUM(troupe::train::Precision)

namespace troupe::train {

/// What each rank builds its part of one model from. The driver has checked all of it.
struct ModelPlan {
  std::map<std::string, std::string> texts;  ///< As in ModelFiles.
  ModelSource
      source;  ///< Its first weights. With no folder they are new. A score head that it lacks starts at 0.
  std::string lora_from;    ///< The folder of its adapter's first weights, or empty for new ones.
  std::string checkpoints;  ///< Empty for a model that is not trained.
  OptimizerConfig optimizer;
  RunConfig run;  ///< Its `workers` counts the ranks, and its `tensor_split` is in sequences.
  bool on_gpu = false;
  std::size_t sequences_per_item = 1;  ///< The sequences of an item share a pass.
  std::size_t longest = 0;             ///< Of the sequences, in tokens.
  std::size_t packed_length = 0;       ///< With packing, `data.sequence_length`.
  /// These two are as in EngineOptions.
  double temperature = 1;
  bool switches_adapter = false;
  bool shares_prefixes = false;

  [[nodiscard]] bool is_trained() const { return !checkpoints.empty(); }
  [[nodiscard]] std::size_t data_ranks() const { return run.workers / run.tensor_parallel; }
  [[nodiscard]] ModelSpec spec() const;
  [[nodiscard]] BatchPartition partition() const;
  /// Throws LimitExceeded if a pass would have too many tokens.
  [[nodiscard]] EngineOptions engine_options(std::size_t data_rank) const;
  /// Of the rank that needs most.
  [[nodiscard]] MemoryNeed memory_per_rank() const;

  MSGPACK_DEFINE(texts, source.folder, source.adapter, lora_from, checkpoints, optimizer.beta1,
                 optimizer.beta2, optimizer.epsilon, optimizer.weight_decay, optimizer.clip_norm,
                 optimizer.state, run.batch, run.micro_batch, run.workers, run.zero_stage, run.precision,
                 run.seed, run.recompute, run.tensor_split, run.offload, run.tensor_parallel,
                 run.reduce_precision, on_gpu, sequences_per_item, longest, packed_length, temperature,
                 switches_adapter, shares_prefixes)
};

}  // namespace troupe::train
