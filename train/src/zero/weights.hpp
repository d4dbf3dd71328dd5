#pragma once

#include "zero/layer_shards.hpp"

#include <optional>

namespace troupe::train {

/// The weights that kernels see. Below stage 3 they are whole on every rank. At stage 3 a rank keeps its
/// shard, and each layer is gathered just before it is used.
class ShardedWeights {
 public:
  /// `shards` and `arena` must outlive this.
  ShardedWeights(const LayerShards& shards, compute::DType type, Arena& arena);
  ShardedWeights(const ShardedWeights&) = delete;
  ShardedWeights& operator=(const ShardedWeights&) = delete;
  ~ShardedWeights();

  /// Usable after `acquire`.
  [[nodiscard]] const compute::Tensor& whole(std::size_t layer) const { return layers_[layer].whole; }
  /// The part that this rank may change, once the exchanges that read it are over. Then call `publish`.
  [[nodiscard]] const compute::Tensor& kept(std::size_t layer) const { return layers_[layer].kept; }
  void await_all_gather(std::size_t layer) const { shards_.make_kernels_wait_for(layers_[layer].gathered); }
  void publish(std::size_t layer);

  /// At stage 3 it also starts on the layer that the pass will want next.
  void acquire(std::size_t layer, Pass pass);

 private:
  struct LayerWeights {
    compute::Tensor whole;
    compute::Tensor kept;
    CollectiveHandle gathered;
  };

  void gather(std::size_t layer);
  void fetch(std::size_t layer);

  const LayerShards& shards_;
  std::vector<LayerWeights> layers_;
  std::array<std::optional<std::size_t>, LayerShards::slots> in_slot_;
};

}  // namespace troupe::train
