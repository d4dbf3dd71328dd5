#pragma once

#include <troupe/train/optimizer.hpp>

#include "zero/adam_state.hpp"
#include "zero/gradients.hpp"
#include "zero/weights.hpp"

namespace troupe::train {

/// Parameters that are all frozen or all trained, divided among the ranks as ZeRO divides them:
///
///     stage   optimizer state   gradients   weights
///       0         whole           whole      whole
///       1         shard           whole      whole
///       2         shard           shard      whole
///       3         shard           shard      shard
///
/// Frozen ones have only weights. Every rank makes the same calls in the same order.
class ParameterGroup {
 public:
  /// Layers may be empty. `arena` and `collective` must outlive this.
  ParameterGroup(Layout layout, bool frozen, const OptimizerOptions& options, Arena& arena,
                 compute::Collective& collective);
  ParameterGroup(const ParameterGroup&) = delete;
  ParameterGroup& operator=(const ParameterGroup&) = delete;
  ~ParameterGroup() = default;

  [[nodiscard]] bool is_loaded() const { return loaded_; }
  [[nodiscard]] bool is_sharded() const { return shards_.stage() != 0; }
  /// Null for a frozen group.
  [[nodiscard]] ShardedGradients* gradients() { return gradients_ ? &*gradients_ : nullptr; }

  /// Replaces one kind of state, asking `source` only for what this rank keeps. Blocks.
  void load(State state, const ParameterSource& source);
  /// The elements of one parameter that this rank keeps, if any.
  [[nodiscard]] std::optional<Piece> kept_piece(std::size_t layer, std::size_t index) const;
  /// Copies out some of those. Blocks.
  void read(State state, std::size_t layer, std::size_t index, std::size_t first,
            std::span<float> values) const;

  /// Usable after `prepare`, for as long as the layer is held.
  [[nodiscard]] LayerTensors views(std::size_t layer) const;
  void prepare(std::size_t layer, Pass pass);
  void hold(std::size_t layer) { shards_.hold(layer); }
  void release(std::size_t layer) noexcept { shards_.release(layer); }

  /// `step` has every field but the tensors that hold parameters and their state.
  void update(const compute::AdamW& step, compute::RoundingNoise noise);

 private:
  [[nodiscard]] compute::Tensor kept(State state, std::size_t layer) const;

  Layout layout_;
  LayerShards shards_;
  ShardedWeights weights_;
  std::optional<ShardedGradients> gradients_;
  std::optional<AdamState> state_;
  bool loaded_ = false;
};

}  // namespace troupe::train
