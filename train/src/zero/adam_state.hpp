#pragma once

#include "zero/layer_shards.hpp"

namespace troupe::train {

struct AdamStateOptions {
  compute::DType moments = compute::DType::F32;
  bool master_weights = false;  ///< Whether there is an F32 copy of weights that are BF16.
  bool offload = false;
};

/// AdamW's state for the part of each layer that this rank keeps.
///
/// With `offload` it lies in host memory, and is updated on the device one chunk at a time. While one chunk
/// is updated, the next is being uploaded and the previous one downloaded.
class AdamState {
 public:
  /// `master` is absent without `master_weights`.
  struct Tensors {
    compute::Tensor master;
    compute::Tensor first_moment;
    compute::Tensor second_moment;

    [[nodiscard]] std::array<compute::Tensor, 3> all() const { return {master, first_moment, second_moment}; }
    [[nodiscard]] Tensors slice(std::size_t first, std::size_t count) const;
  };

  /// `shards` and `arena` must outlive this. The moments start as zeros.
  AdamState(const LayerShards& shards, const AdamStateOptions& options, Arena& arena);

  [[nodiscard]] const Tensors& of(std::size_t layer) const { return layers_[layer]; }
  /// Makes later kernels and copies wait until the offloaded state is back in host memory.
  void await_offload() const;

  /// An update is `begin_update`, and then `update` for each layer in order. `step` has the kept weights and
  /// gradients of that layer, and none of the state.
  void begin_update() { next_chunk_ = 0; }
  void update(std::size_t layer, const compute::AdamW& step, compute::RoundingNoise noise);

 private:
  struct Chunk {
    Tensors buffers;
    compute::Event arrived{};
    compute::Event updated{};
    compute::Event returned{};
  };

  [[nodiscard]] Tensors take(Arena& arena, std::size_t size, compute::Memory memory) const;
  void run_adamw(compute::AdamW step, const Tensors& state, compute::RoundingNoise noise) const;
  void run_adamw_from_host(const compute::AdamW& step, const Tensors& state, compute::RoundingNoise noise);

  const LayerShards& shards_;
  AdamStateOptions options_;
  std::vector<Tensors> layers_;
  std::vector<Chunk> chunks_;  ///< Only with `offload`.
  std::size_t chunk_size_ = SIZE_MAX;
  std::size_t next_chunk_ = 0;
};

}  // namespace troupe::train
