#pragma once

#include "zero/layer_shards.hpp"

#include <optional>

namespace troupe::train {

struct GradientTypes {
  compute::DType kept = compute::DType::F32;
  compute::DType exchanged = compute::DType::F32;
};

/// The gradients of a step. Kernels always add to a whole layer in F32.
///
/// Below stage 2, and in F32, every layer has room of its own, and is summed over the ranks once in a step.
/// Otherwise a layer's gradients are whole only in a slot. After each pass they are summed over the ranks,
/// and added to what this rank keeps.
class ShardedGradients {
 public:
  /// `shards` and `arena` must outlive this.
  ShardedGradients(const LayerShards& shards, GradientTypes types, Arena& arena);
  ShardedGradients(const ShardedGradients&) = delete;
  ShardedGradients& operator=(const ShardedGradients&) = delete;
  ~ShardedGradients();

  /// Usable after `acquire`.
  [[nodiscard]] const compute::Tensor& whole(std::size_t layer) const { return layers_[layer].whole; }
  /// This rank's part of the sum, after `end_step` and `await_sum`.
  [[nodiscard]] const compute::Tensor& kept(std::size_t layer) const { return layers_[layer].kept; }
  /// Whether the step's sum has been taken, so that no more can be added.
  [[nodiscard]] bool is_closed(std::size_t layer) const { return layers_[layer].closed; }

  /// A step is: begin_step; any number of passes, which acquire and perhaps finish each layer; end_step.
  void begin_step(compute::RoundingNoise noise);
  void acquire(std::size_t layer);
  void finish(std::size_t layer, bool last_pass);
  void end_step();
  void await_sum(std::size_t layer) const;

  /// Adds this rank's part of the sum's squared norm to the F32 scalar `total`.
  void add_squared_norm(const compute::Tensor& total) const;

 private:
  struct LayerGradients {
    compute::Tensor whole;
    compute::Tensor kept;
    CollectiveHandle reduced;
    std::uint64_t passes = 0;  ///< That have been added to `kept` in this step.
    bool closed = false;
  };

  struct Slot {
    compute::Tensor bf16;                 ///< The gradients as they are exchanged, if that is in BF16.
    std::optional<std::size_t> filling;   ///< The layer that kernels are adding to.
    std::optional<std::size_t> reducing;  ///< The layer whose sum is still to be taken from here.
  };

  [[nodiscard]] compute::Tensor exchanged(std::size_t layer) const;
  void reduce(std::size_t layer);
  void drain(Slot& slot);

  const LayerShards& shards_;
  bool in_slots_;
  std::vector<LayerGradients> layers_;
  std::array<Slot, LayerShards::slots> slots_;
  compute::RoundingNoise noise_;
};

}  // namespace troupe::train
