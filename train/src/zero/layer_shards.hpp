#pragma once

#include <troupe/compute/collective.hpp>

#include "zero/arena.hpp"
#include "zero/flat_layer.hpp"

#include <array>
#include <vector>

namespace troupe::train {

/// Waits for an asynchronous collective: by its event on a GPU, and by its ticket on a CPU.
struct CollectiveHandle {
  compute::Event event{};
  compute::Ticket ticket{};
};

/// What the weights, the gradients and the optimizer's state of one layout have in common: how each layer is
/// divided among the ranks, and the collective that connects them.
///
/// A layer that is kept as shards is whole only while it is in use, in one of three slots. Collectives run on
/// their own stream, beside the next layer's kernels.
class LayerShards {
 public:
  static constexpr std::size_t slots = 3;

  /// `layout`, `device` and `collective` must outlive this. At stage 0 every rank keeps everything.
  LayerShards(const Layout& layout, std::size_t stage, compute::Device& device,
              compute::Collective& collective);

  [[nodiscard]] std::size_t stage() const { return stage_; }
  [[nodiscard]] std::size_t layers() const { return flats_.size(); }
  [[nodiscard]] const FlatLayer& flat(std::size_t layer) const { return flats_[layer]; }
  [[nodiscard]] compute::Device& device() const { return device_; }
  [[nodiscard]] compute::Collective& collective() const { return collective_; }

  /// The part of a flat layer that this rank updates.
  [[nodiscard]] std::size_t kept_size(std::size_t layer) const {
    return stage_ == 0 ? flat(layer).size() : flat(layer).shard_size();
  }
  [[nodiscard]] std::size_t kept_offset(std::size_t layer) const {
    return stage_ == 0 ? 0 : collective_.rank().value * kept_size(layer);
  }
  [[nodiscard]] compute::Tensor kept_part(std::size_t layer, const compute::Tensor& whole) const {
    return whole.slice(kept_offset(layer), kept_size(layer));
  }

  /// Layer 0 has its own slot, and the rest take turns at two, so one can fill while the other is used.
  [[nodiscard]] static std::size_t slot_of(std::size_t layer) { return layer == 0 ? 0 : 1 + layer % 2; }
  /// Each as large as the largest of its layers.
  [[nodiscard]] std::array<compute::Tensor, slots> take_slots(Arena& arena, compute::DType type) const;
  [[nodiscard]] bool is_slot_held(std::size_t layer) const { return holders_.at(slot_of(layer)) != 0; }
  /// Throws InvalidArgument if a layer's slot cannot be given to it, because another is using it.
  void require_free_slot(std::size_t layer) const;
  void hold(std::size_t layer) { ++holders_.at(slot_of(layer)); }
  void release(std::size_t layer) noexcept { --holders_[slot_of(layer)]; }

  template <class Operation>
  void launch_collective(CollectiveHandle& handle, const Operation& operation) const {
    device_.record(compute::Stream::Compute, kernels_queued_);
    device_.wait(compute::Stream::Collective, kernels_queued_);
    handle.ticket = collective_.run_next_behind();
    operation();
    device_.record(compute::Stream::Collective, handle.event);
  }
  void make_kernels_wait_for(const CollectiveHandle& handle) const;

  // Each blocks until the kernels so far, and the copy, are done. The tensor is F32 or BF16.
  void upload(std::span<float> values, const compute::Tensor& target) const;
  void download(const compute::Tensor& source, std::span<float> values) const;

 private:
  void wait_for_kernels() const;

  compute::Device& device_;
  compute::Collective& collective_;
  std::size_t stage_;
  std::vector<FlatLayer> flats_;
  std::array<int, slots> holders_{};
  compute::Event kernels_queued_;
};

}  // namespace troupe::train
