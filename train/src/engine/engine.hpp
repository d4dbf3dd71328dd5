#pragma once

#include <troupe/train/nn/program.hpp>
#include <troupe/train/optimizer.hpp>

#include "engine/token_batch.hpp"
#include "models/language_model.hpp"

#include <cstdint>
#include <functional>
#include <span>

namespace troupe::train {

/// One rank's two groups. The ranks of a data group have the same part of the model and different sequences.
/// Those of a tensor group have different parts and the same sequences.
struct Mesh {
  compute::Collective& data;
  compute::Collective* tensor = nullptr;  ///< Null without tensor parallelism.
};

/// The most that one pass holds.
struct PassLimits {
  std::size_t tokens = 0;
  std::size_t sequences = 0;
  std::size_t length = 0;  ///< Of a sequence.
};

/// The same on every rank, but for the limits.
struct EngineOptions {
  ModelSpec model;
  OptimizerOptions optimizer;  ///< Only its precision counts, unless the model is trained.
  PassLimits limits;
  bool trained = true;
  bool recompute = false;
  bool on_gpu = false;            ///< Chooses the sizes that suit a GPU.
  double temperature = 1;         ///< The logits are divided by it.
  bool switches_adapter = false;  ///< Whether `outputs` can leave the adapter out.
  /// What the sequences of a pass have in common at their starts is computed once, but for its attention.
  bool shares_prefixes = false;
};

enum class AdapterUse : bool { Off, On };

struct Step {
  std::uint64_t number = 1;  ///< From 1.
  double learning_rate = 0;
  std::size_t targets = 0;  ///< How many there are over all data ranks, negative ones aside.
};

struct StepResult {
  double loss = 0;           ///< The mean over all ranks' targets, before the update.
  double gradient_norm = 0;  ///< Before clipping. If it is not finite, the step changed nothing.
};

struct MemoryNeed {
  double device = 0;
  double host = 0;  ///< Pinned.
};

/// One rank's part of a language model or a reward model, on any Device and Collectives. Every rank makes the
/// same calls in the same order, with equally many passes. Load the weights first.
///
/// ENGINE-1 (layout is invisible): ranks, ZeRO stage, offload and the size of a pass change only rounding.
/// ENGINE-2 (steady): a step allocates no device memory, and the host waits for it once, or once in every few
/// passes. It returns while the update may still be running, so that the next batch is prepared meanwhile.
class Engine {
 public:
  /// Given a pass's number and its outputs, writes the gradient of the loss with respect to each.
  using LossGradients =
      std::function<void(std::size_t pass, std::span<const float> outputs, std::span<float> gradients)>;

  /// `device` and the mesh's groups must outlive the engine.
  Engine(const EngineOptions& options, compute::Device& device, const Mesh& mesh);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine() = default;

  /// What the constructor takes.
  [[nodiscard]] static MemoryNeed memory_per_rank(const EngineOptions& options, compute::WorldSize data_ranks,
                                                  compute::WorldSize tensor_ranks = {});

  [[nodiscard]] const EngineOptions& options() const { return options_; }
  [[nodiscard]] const LanguageModel& model() const { return model_; }
  [[nodiscard]] ShardedOptimizer& parameters() { return optimizer_; }
  /// Loads this rank's part of every weight, given the source of the whole model's.
  void load(const ParameterSource& weights);

  /// One step on the cross-entropy of the targets.
  StepResult train(std::span<const TokenBatch> passes, const Step& step);
  /// The sum of that over all data ranks.
  [[nodiscard]] double summed_loss(std::span<const TokenBatch> passes);

  /// For each target that is not negative, its log-probability, or the score there if the model scores. It
  /// blocks, and is valid until the next call.
  [[nodiscard]] std::span<const float> outputs(const TokenBatch& batch, AdapterUse adapter = AdapterUse::On);
  /// One step on any loss of those outputs. Returns the gradient's norm.
  double train(std::span<const TokenBatch> passes, const Step& step, const LossGradients& loss_gradients);

 private:
  struct Inputs {
    Inputs(nn::Graph& graph, const PassLimits& limits, std::size_t row_multiple);

    nn::Value tokens;
    nn::Value positions;
    nn::Value offsets;
    nn::Value output_rows;  ///< The tokens that have a target.
    nn::Value targets;      ///< Of those.
  };

  /// With `shares_prefixes`: the two lists of DistinctRows. The tokens and positions are then the distinct
  /// ones.
  struct SharedRows {
    nn::Value firsts;
    nn::Value of_row;
  };

  [[nodiscard]] std::optional<SharedRows> shared_row_inputs();
  [[nodiscard]] nn::Value record_outputs();
  /// Returns the number of outputs, which padding may follow.
  std::size_t feed(const TokenBatch& batch, AdapterUse adapter = AdapterUse::On);

  EngineOptions options_;
  compute::Device& device_;
  std::size_t row_multiple_;
  LanguageModel model_;
  nn::Graph graph_;
  Inputs inputs_;
  std::optional<SharedRows> shared_rows_;
  nn::Program program_;
  ShardedOptimizer optimizer_;
  // Kept from pass to pass, to save allocating them.
  std::vector<std::int32_t> indices_;
  std::vector<std::int32_t> targets_;
  std::vector<float> outputs_;
  std::vector<float> gradients_;
};

}  // namespace troupe::train
