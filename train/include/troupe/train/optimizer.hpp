#pragma once

#include <troupe/compute/collective.hpp>
#include <troupe/compute/device.hpp>
#include <troupe/train/config.hpp>
#include <troupe/train/parameters.hpp>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

namespace troupe::train {

/// The tensor type that kernels use for weights and activations at this precision.
[[nodiscard]] constexpr compute::DType working_type(Precision precision) {
  return precision == Precision::Bf16 ? compute::DType::BF16 : compute::DType::F32;
}

/// What is kept for each element of a parameter. It is loaded and read as floats.
enum class State : std::uint8_t { Weights, FirstMoment, SecondMoment, Gradients };

/// The same on every rank.
struct OptimizerOptions {
  OptimizerConfig adamw;  ///< All but its rate and schedule: `update` is told the rate.
  std::size_t zero_stage = 1;
  Precision precision = Precision::Fp32;         ///< Of the weights that kernels see.
  std::size_t sums = 1;                          ///< The length of `ShardedOptimizer::sums`.
  bool offload = false;                          ///< Keeps AdamW's state in host memory.
  Precision reduce_precision = Precision::Fp32;  ///< Of gradients, while the ranks sum them.
  /// With tensor parallelism: the ranks that have the other parts of the `divided` parameters. It must
  /// outlive the optimizer.
  compute::Collective* tensor_group = nullptr;
};

/// What `ShardedOptimizer::update` returns on each rank.
struct Update {
  double gradient_norm = 0;     ///< Before clipping. If it is not finite, the step changed nothing.
  std::span<const float> sums;  ///< Over all ranks. Valid until the next `update` or `collect_sums`.
};

/// Any model's parameters and their AdamW state, divided among the ranks as ZeRO divides them. The model
/// reaches them through `HeldLayer`. Every rank makes the same calls in the same order, so a rank that has
/// no rows still holds each layer. Load the weights first. A step is:
///
///     begin_step();
///     // Any number of passes, which add to the gradients and to sums().
///     update(step, learning_rate);
///
/// Gradients are summed over passes and ranks, so scale the loss by the size of the global batch.
///
/// OPTIMIZER-1 (steady): a step allocates nothing and blocks the host once. It returns while the update
/// may still be running.
class ShardedOptimizer final : public Parameters {
 public:
  /// `device` and `collective` must outlive this. Throws InvalidArgument for a layout with an empty layer
  /// or parameter, or with one name twice.
  ShardedOptimizer(Layout layout, const OptimizerOptions& options, compute::Device& device,
                   compute::Collective& collective);
  /// Waits for queued work, unless the device or the group has failed.
  ~ShardedOptimizer() override;

  /// How much device memory one rank's optimizer takes.
  [[nodiscard]] static double bytes_per_rank(const Layout& layout, const OptimizerOptions& options,
                                             compute::WorldSize world);

  [[nodiscard]] const Layout& layout() const;
  [[nodiscard]] const OptimizerOptions& options() const;
  [[nodiscard]] compute::Device& device() const;
  [[nodiscard]] compute::Collective& collective() const;

  /// Replaces one kind of state, asking `source` only for what this rank keeps. Blocks.
  void load(State state, const ParameterSource& source);
  /// The same for the frozen weights alone, which a restored optimizer still needs.
  void load_frozen(const ParameterSource& source);
  /// The same for the other parameters alone.
  void load_trained(State state, const ParameterSource& source);
  /// All of one parameter, on every rank. Blocks. Gradients are those of the last step, before clipping.
  [[nodiscard]] std::vector<float> gather(State state, std::string_view name);
  /// Copies out elements of this rank's shard, which for one rank is everything. Blocks, and needs no other
  /// rank.
  void read(State state, const Parameter& parameter, std::size_t first, std::span<float> values);

  /// F32 numbers on the device, such as the loss, that kernels add to. Collecting them sets them to zero.
  [[nodiscard]] compute::Tensor sums() const;

  /// Starts a step. Every rank calls it before the step's first backward pass. Throws InvalidArgument if the
  /// previous step has had no `update`, or if every parameter is frozen.
  void begin_step();
  /// The same, given the number that `update` will get. Gradients in bf16 are rounded with random bits that
  /// depend on it, so only with this does such a run resume bit for bit.
  void begin_step(std::uint64_t step);
  /// Optional. In a pass that is known to be the step's last, each layer's gradients are exchanged as soon
  /// as they are finished, beside the next layer's kernels.
  void begin_pass(bool last);
  void finish_gradients(std::size_t layer) override;
  /// Clips the gradients and applies them. `step` counts from 1.
  Update update(std::uint64_t step, double learning_rate);

  /// The sums over all ranks without an update, as evaluation needs them.
  [[nodiscard]] std::span<const float> collect_sums();

 private:
  struct Parts;

  const LayerTensors& acquire(std::size_t layer, Pass pass) override;
  void release(std::size_t layer) noexcept override;

  std::unique_ptr<Parts> parts_;
};

}  // namespace troupe::train
