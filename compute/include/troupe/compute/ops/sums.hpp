#pragma once

#include <troupe/compute/op.hpp>

namespace troupe::compute {

/// total += the sum of the elements of input, or of their squares.
struct Sum {
  static constexpr const char* name = "Sum";

  Tensor input;  ///< F32
  Tensor total;  ///< F32, one element
  bool squares = false;
};

inline void check(const Sum& op) {
  const ArgumentCheck arguments{Sum::name};
  arguments.vector("input", op.input, DType::F32, op.input.size());
  arguments.vector("total", op.total, DType::F32, 1);
}

/// total += the sum of the squares of the elements of input.
struct SumSquares {
  static constexpr const char* name = "SumSquares";

  Tensor input;  ///< F32 or BF16
  Tensor total;  ///< F32, one element
};

inline void check(const SumSquares& op) {
  const ArgumentCheck arguments{SumSquares::name};
  arguments.floats("input", op.input, op.input.size());
  arguments.vector("total", op.total, DType::F32, 1);
}

/// total += each row of input. It is the gradient of a bias.
struct SumRows {
  static constexpr const char* name = "SumRows";

  Tensor input;  ///< [R, C]
  Tensor total;  ///< F32, C elements
};

inline void check(const SumRows& op) {
  const ArgumentCheck arguments{SumRows::name};
  arguments.floats("input", op.input, op.input.size());
  arguments.vector("total", op.total, DType::F32, op.input.cols);
}

}  // namespace troupe::compute
