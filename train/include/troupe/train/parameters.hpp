#pragma once

#include <troupe/compute/tensor.hpp>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

namespace troupe::train {

/// One tensor of a model. A matrix has a row for each output, and only matrices take weight decay.
struct Parameter {
  enum class Kind : std::uint8_t {
    Vector,
    Matrix,
    TransposedMatrix,  ///< A matrix that Hugging Face's files hold with a row for each input.
  };

  std::string name;  ///< As in Hugging Face's files.
  Kind kind = Kind::Vector;
  std::size_t rows = 1;
  std::size_t cols = 0;
  std::size_t padding_rows = 0;  ///< Rows of zeros that follow in memory, and are never saved.
  float initial_mean = 0;
  float initial_deviation = 0;

  /// Consecutive rows that files store as a separate tensor, such as the queries of a fused QKV matrix.
  struct Band {
    std::string name;
    std::size_t rows = 0;
  };
  /// If there are any, Hugging Face's files hold it as these tensors, one after another. A Vector's bands
  /// count its elements as rows.
  std::vector<Band> bands;
  /// It is not trained. It has no gradient and no optimizer state, and is not in checkpoints.
  bool frozen = false;
  bool divided = false;  ///< This is one rank's part of a tensor that its tensor group divides.
  bool packed = false;   ///< Its device holds it as `compute::PackMatrix` gives it.

  [[nodiscard]] std::size_t size() const { return rows * cols; }
  /// The number of elements in memory, including the padding rows.
  [[nodiscard]] std::size_t padded_size() const { return (rows + padding_rows) * cols; }
};

/// Parameters that are acquired and released together.
using Layer = std::vector<Parameter>;

/// A model's layers in the order of a forward pass. Layer 0 may be needed again at any time.
using Layout = std::vector<Layer>;

/// Fills `values` with a parameter's elements from `first` on, in row-major order.
using ParameterSource =
    std::function<void(const Parameter& parameter, std::size_t first, std::span<float> values)>;

enum class Pass : std::uint8_t { Forward, Backward };

/// A layer's tensors, in the order of its parameters and with their padding.
struct LayerTensors {
  std::vector<compute::Tensor> weights;
  std::vector<compute::Tensor> gradients;  ///< F32, to be added to in a backward pass. Absent if frozen.
};

/// Where a model gets its parameters. How they are stored and shared among ranks is hidden from it.
class Parameters {
 public:
  Parameters() = default;
  Parameters(const Parameters&) = delete;
  Parameters& operator=(const Parameters&) = delete;
  virtual ~Parameters() = default;

  /// Says that this backward pass will add nothing more to a layer's gradients.
  virtual void finish_gradients(std::size_t layer) = 0;

 private:
  friend class HeldLayer;

  virtual const LayerTensors& acquire(std::size_t layer, Pass pass) = 0;
  virtual void release(std::size_t layer) noexcept = 0;
};

/// Keeps one layer usable by the kernels queued while it lives. Hold one at a time, apart from layer 0.
class HeldLayer {
 public:
  HeldLayer(Parameters& parameters, std::size_t layer, Pass pass)
      : parameters_{parameters}, layer_{layer}, tensors_{parameters.acquire(layer, pass)} {}
  HeldLayer(const HeldLayer&) = delete;
  HeldLayer& operator=(const HeldLayer&) = delete;
  ~HeldLayer() { parameters_.release(layer_); }

  /// The weights of the parameter at `index` in this layer, counted from 0. The tensor is valid while the
  /// layer is held. Throws std::out_of_range for a bad index.
  [[nodiscard]] const compute::Tensor& weight(std::size_t index) const { return tensors_.weights.at(index); }
  /// The F32 gradient of the parameter at `index`, for a backward pass to add to. Absent if it is frozen.
  [[nodiscard]] const compute::Tensor& gradient(std::size_t index) const {
    return tensors_.gradients.at(index);
  }
  /// Call this after queueing the last kernel of this backward pass that adds to the layer's gradients. The
  /// ranks may then start to sum them, so every rank must call it in the same order.
  void finish_gradients() const { parameters_.finish_gradients(layer_); }

 private:
  Parameters& parameters_;
  std::size_t layer_;
  const LayerTensors& tensors_;
};

[[nodiscard]] std::size_t count_parameters(const Layout& layout);

/// The same layers without their frozen parameters. Some may then be empty.
[[nodiscard]] Layout trained_part(Layout layout);

/// New weights. Each depends on the seed, its parameter's name and its position alone.
[[nodiscard]] ParameterSource initial_weights(std::uint64_t seed);

}  // namespace troupe::train
