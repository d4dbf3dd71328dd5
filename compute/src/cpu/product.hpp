#pragma once

#include "cpu/cpu_context.hpp"

#include <functional>

namespace troupe::compute {

/// An F32 matrix as one side of a product.
struct Factor {
  Tensor stored;
  bool transposed = false;

  [[nodiscard]] std::size_t rows() const { return transposed ? stored.cols : stored.rows; }
  [[nodiscard]] std::size_t cols() const { return transposed ? stored.rows : stored.cols; }
};

/// Some columns of one row of a product's output.
struct RowPart {
  std::size_t row = 0;
  std::size_t first = 0;
  std::size_t count = 0;
};

/// output = a * b, or output += a * b.
struct Product {
  Factor a;
  Factor b;
  Tensor output;
  bool accumulate = false;
  /// Optional. Called once for each part of the output when it is complete, from any thread.
  std::function<void(RowPart)> finish;
};

void multiply(CpuContext& cpu, const Product& product);

}  // namespace troupe::compute
