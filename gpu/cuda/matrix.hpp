#pragma once

#include <troupe/compute/tensor.hpp>

#include <compare>
#include <cstddef>

namespace troupe::gpu {

/// How a row-major matrix, or a batch of them, lies in memory. Strides count elements.
struct MatrixLayout {
  compute::DType type = compute::DType::F32;
  std::size_t rows = 0;
  std::size_t cols = 0;
  std::size_t row_stride = 0;
  std::size_t batch_stride = 0;
  bool transposed = false;  ///< Whether a multiplication takes the transpose of what is stored.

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

}  // namespace troupe::gpu
