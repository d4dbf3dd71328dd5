#pragma once

#include <troupe/compute/tensor.hpp>

#include <compare>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "queue.hpp"

namespace troupe::gpu {

/// How a row-major matrix, or a batch of them, lies in memory. Strides count elements.
struct MatrixLayout {
  compute::DType type = compute::DType::F32;
  std::size_t rows = 0;
  std::size_t cols = 0;
  std::size_t row_stride = 0;
  std::size_t batch_stride = 0;
  bool transposed = false;  ///< Whether a product takes the transpose of what is stored.

  auto operator<=>(const MatrixLayout&) const = default;
};

struct Matrix {
  void* data = nullptr;
  MatrixLayout layout;
};

[[nodiscard]] inline Matrix matrix_of(const compute::Tensor& tensor) {
  return {tensor.data, {tensor.type, tensor.rows, tensor.cols, tensor.cols}};
}

[[nodiscard]] inline Matrix transposed(Matrix matrix) {
  matrix.layout.transposed = !matrix.layout.transposed;
  return matrix;
}

/// What happens to a product on its way to memory.
enum class Epilogue : std::uint8_t {
  None,
  Bias,       ///< Adds `bias` to each row.
  BiasGelu,   ///< Adds `bias`, writes that to `pre_gelu`, and applies GELU.
  GeluSlope,  ///< Multiplies by GELU's slope at `pre_gelu`.
};

/// output = epilogue(scale * left * right + addend), summed in fp32. No dimension may be 0.
struct Product {
  Matrix left;
  Matrix right;
  Matrix output;
  const void* addend = nullptr;  ///< Laid out as output, and may be output itself.
  float scale = 1;
  std::size_t batches = 1;
  Epilogue epilogue = Epilogue::None;
  const void* bias = nullptr;
  void* pre_gelu = nullptr;  ///< Laid out as output.
};

/// Matrix products on cuBLASLt. It plans each shape once. fp32 is true fp32, never TF32.
class Matmul {
 public:
  explicit Matmul(const Queue& queue);
  Matmul(const Matmul&) = delete;
  Matmul& operator=(const Matmul&) = delete;
  ~Matmul();

  /// Queues the product, or returns false if cuBLAS has no kernel for it, as with many an epilogue.
  [[nodiscard]] bool try_run(const Product& product);

  /// Throws Unsupported if cuBLAS has no kernel for it.
  void run(const Product& product);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace troupe::gpu
