#pragma once

#include <troupe/compute/device.hpp>
#include <troupe/train/nn/model.hpp>

#include "zero/arena.hpp"

#include <vector>

namespace troupe::train {

/// A whole model's weights on one device, for forward passes only.
class ResidentParameters final : public Parameters {
 public:
  /// It takes the memory, and loads nothing. `layout` and `arena` must outlive this.
  ResidentParameters(const Layout& layout, compute::DType type, Arena& arena);

  /// Blocks.
  void load(const ParameterSource& weights, bool frozen_only = false);
  /// Replaces one parameter, and blocks. `values` has its type and its padding, in any memory.
  void replace(nn::Weight weight, std::span<const std::byte> values);

  [[nodiscard]] const Layout& layout() const { return layout_; }
  [[nodiscard]] compute::DType type() const { return type_; }
  [[nodiscard]] std::size_t bytes() const;
  void finish_gradients(std::size_t /*layer*/) override {}

 private:
  const LayerTensors& acquire(std::size_t layer, Pass /*pass*/) override { return layers_.at(layer); }
  void release(std::size_t /*layer*/) noexcept override {}

  const Layout& layout_;
  compute::DType type_;
  compute::Device& device_;
  compute::Event copied_;
  std::vector<LayerTensors> layers_;
};

}  // namespace troupe::train
