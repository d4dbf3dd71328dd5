#pragma once

#include <troupe/compute/device.hpp>

#include <troupe/train/parameters.hpp>
#include "zero/arena.hpp"

#include <vector>

namespace troupe::train {

/// A whole model's weights on one device, for forward passes only.
class ResidentParameters final : public Parameters {
 public:
  ResidentParameters(const Layout& layout, const ParameterSource& weights, compute::DType type, Arena& arena);

  [[nodiscard]] std::size_t bytes() const { return bytes_; }
  void finish_gradients(std::size_t /*layer*/) override {}

 private:
  const LayerTensors& acquire(std::size_t layer, Pass /*pass*/) override { return layers_.at(layer); }
  void release(std::size_t /*layer*/) noexcept override {}

  std::vector<LayerTensors> layers_;
  std::size_t bytes_ = 0;
};

}  // namespace troupe::train
