#pragma once

#include <troupe/compute/collective.hpp>
#include <troupe/train/optimizer.hpp>

#include "model/arena.hpp"
#include "model/parameters.hpp"
#include "zero/flat_layer.hpp"

#include <array>
#include <optional>
#include <vector>

namespace troupe::train {

/// A model's parameters and their AdamW state, divided among the ranks as ZeRO divides them:
///
///     stage   optimizer state   gradients   weights
///       0         whole           whole      whole
///       1         shard           whole      whole
///       2         shard           shard      whole
///       3         shard           shard      shard
///
/// What is a shard is whole only while its layer is in use, in one of three slots. Every rank makes the
/// same calls in the same order. Exchanges run on their own stream, beside the next layer's kernels.
class ShardedParameters final : public Parameters {
 public:
  /// `layout`, `arena` and `collective` must outlive this. The moments start as zeros.
  ShardedParameters(const Layout& layout, std::size_t stage, compute::DType type, Arena& arena,
                    compute::Collective& collective);
  ~ShardedParameters() override;

  /// About what the constructor takes from the arena.
  [[nodiscard]] static double bytes_per_rank(const Layout& layout, std::size_t stage, compute::DType type,
                                             compute::WorldSize world);

  /// Replaces one kind of state, asking `source` only for what this rank keeps. Blocks.
  void load(State state, const ParameterSource& source);

  /// Copies out elements of this rank's shard, which for one rank is everything. Blocks.
  /// Not a collective call. Gradients are those of the last step, before clipping.
  void read(State state, const Parameter& parameter, std::size_t first, std::span<float> values);

  /// All of one parameter. Blocks.
  [[nodiscard]] std::vector<float> gather(State state, std::string_view name);

  const LayerTensors& acquire(std::size_t layer, Pass pass) override;
  void release(std::size_t layer) noexcept override { --slot_of(layer).holders; }

  /// A step is: begin_step; the passes; add_squared_norm; update.
  void begin_step();
  void begin_pass(bool last) { last_pass_ = last; }
  void finish_gradients(std::size_t layer) override;
  /// Adds this rank's part of the summed gradients' squared norm to the F32 scalar `total`.
  void add_squared_norm(const compute::Tensor& total);
  /// `step` has every field but the tensors that hold parameters and their state.
  void update(const compute::AdamW& step);

 private:
  /// Where the latest operation of some kind ends, for a device with streams and for a CPU.
  struct Exchanged {
    compute::Event event{};
    compute::Ticket ticket{};
  };

  struct LayerState {
    FlatLayer flat;
    std::size_t kept_offset = 0;   ///< Where, in the flat layer, the part that this rank updates begins.
    compute::Tensor weights;       ///< Whole, in the working type.
    compute::Tensor gradients;     ///< Whole.
    compute::Tensor kept_weights;  ///< In the working type.
    std::array<compute::Tensor, 4> kept;  ///< By State.
    LayerTensors views;
    Exchanged gathered;
    Exchanged reduced;
    bool summed = false;  ///< Below stage 2: this step's gradients have been handed to the collective.

    [[nodiscard]] const compute::Tensor& of(State state) const {
      return kept.at(static_cast<std::size_t>(state));
    }
  };

  struct Slot {
    compute::Tensor weights;
    compute::Tensor gradients;
    std::optional<std::size_t> weights_of;
    std::optional<std::size_t> gradients_of;
    bool reducing = false;  ///< The gradients have been handed to the collective.
    int holders = 0;
  };

  /// Layer 0 has its own slot, and the rest take turns at two, so one can fill while the other is used.
  [[nodiscard]] static std::size_t slot_index(std::size_t layer) { return layer == 0 ? 0 : 1 + layer % 2; }
  [[nodiscard]] Slot& slot_of(std::size_t layer) { return slots_.at(slot_index(layer)); }

  void allocate(LayerState& layer, const Slot& slot, compute::DType type, Arena& arena);
  template <class Operation>
  void exchange_after_kernels(Exchanged& end, const Operation& operation);
  void hold_kernels_until(const Exchanged& end);
  void reduce_gradients(std::size_t layer);
  void gather_weights(LayerState& layer);
  void fetch_weights(std::size_t layer);
  void publish_weights(std::size_t layer);
  void drain_gradients(Slot& slot);
  void wait_for_device();

  compute::Device& device_;
  compute::Collective& collective_;
  std::size_t stage_;
  std::vector<LayerState> layers_;
  std::array<Slot, 3> slots_;
  compute::Event kernels_queued_;
  bool last_pass_ = false;
  bool loaded_ = false;
  bool in_step_ = false;
};

}  // namespace troupe::train
