#pragma once

#include <troupe/compute/collective.hpp>
#include <troupe/train/optimizer.hpp>

#include "model/language_head.hpp"

#include <cstdint>
#include <span>

namespace troupe::train {

/// The same on every rank, unless `passes` is given.
struct EngineOptions {
  ModelShape model;
  OptimizerConfig optimizer;
  Precision precision = Precision::Fp32;
  std::size_t zero_stage = 1;
  std::size_t sequence_length = 0;
  std::size_t most_sequences = 0;  ///< The most that a Batch holds.
  std::size_t micro_batch = 0;     ///< The most in one pass; 0 for no limit.
  bool recompute = false;          ///< Keeps fewer activations, and computes them again on the way back.
  /// Where ranks differ in `most_sequences` or `micro_batch`: the passes that the busiest of them needs.
  std::size_t passes = 0;
};

/// One rank's sequences, one after another; there may be none. The caller keeps tokens below the
/// vocabulary. A negative input is padding, and a negative target has no loss.
struct Batch {
  std::span<const std::int32_t> inputs;
  std::span<const std::int32_t> targets;
  std::size_t length = 0;  ///< Of each sequence, if that is less than the options' `sequence_length`.
};

struct Step {
  std::uint64_t number = 1;  ///< From 1.
  double learning_rate = 0;
  std::size_t targets = 0;  ///< How many there are over all ranks, negative ones aside.
};

struct StepResult {
  double loss = 0;           ///< The mean over all ranks' targets, before the update.
  double gradient_norm = 0;  ///< Before clipping. If it is not finite, the step changed nothing.
};

/// One rank's part in training a language model, on any Device and Collective. Every rank makes the same
/// calls in the same order. Load the weights through `parameters()` first.
///
/// ENGINE-1 (layout is invisible): ranks, ZeRO stage and micro-batch size change only rounding.
/// ENGINE-2 (steady): a step allocates nothing and blocks the host once. It returns while the update
/// may still be running, so that the next batch is prepared and uploaded meanwhile.
class Engine {
 public:
  /// `device` and `collective` must outlive the engine.
  Engine(const EngineOptions& options, compute::Device& device, compute::Collective& collective);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  /// About how much device memory one rank's engine takes.
  [[nodiscard]] static double bytes_per_rank(const EngineOptions& options, compute::WorldSize world);

  [[nodiscard]] const Layout& layout() const { return optimizer_.layout(); }
  [[nodiscard]] ShardedOptimizer& parameters() { return optimizer_; }

  StepResult train(const Batch& batch, const Step& step);

  /// The sum of the losses over all ranks' targets.
  [[nodiscard]] double summed_loss(const Batch& batch);

 private:
  /// Starts the batch on its way. Returns the number of sequences.
  std::size_t upload(const Batch& batch);
  /// Calls `body(input, targets, is last)` for each pass. All ranks make equally many, empty if need be.
  template <class Body>
  void for_each_pass(std::size_t sequences, const Body& body);

  EngineOptions options_;
  compute::Device& device_;
  Arena arena_;
  ShardedOptimizer optimizer_;  ///< After the arena, because its destructor waits for queued work.
  Trunk trunk_;
  LanguageHead head_;
  compute::Tensor positions_;
  compute::Tensor inputs_;
  compute::Tensor targets_;
  compute::Tensor host_inputs_;
  compute::Tensor host_targets_;
  compute::Tensor host_positions_;
  std::size_t length_ = 0;  ///< Of the last batch's sequences, which `positions_` is for.
  compute::Event uploaded_;
};

}  // namespace troupe::train
