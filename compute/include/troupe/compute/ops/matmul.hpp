#pragma once

#include <troupe/compute/op.hpp>

namespace troupe::compute {

/// Some neighbouring columns of a matrix, perhaps transposed.
struct MatrixView {
  Tensor whole;
  std::size_t first_col = 0;
  std::size_t stored_cols = whole.cols;  ///< How many of `whole`'s columns it takes.
  bool is_transposed = false;

  [[nodiscard]] std::size_t rows() const { return is_transposed ? stored_cols : whole.rows; }
  [[nodiscard]] std::size_t cols() const { return is_transposed ? whole.rows : stored_cols; }
  [[nodiscard]] MatrixView transposed() const { return {whole, first_col, stored_cols, !is_transposed}; }
};

/// output = scale * left * right, or with `accumulate`, output += that.
struct MatMul {
  static constexpr const char* name = "MatMul";

  MatrixView left;    ///< [M, K]
  MatrixView right;   ///< [K, N]
  MatrixView output;  ///< [M, N], of the working type or F32, and not transposed
  float scale = 1;
  bool accumulate = false;
};

inline void check(const MatMul& op) {
  const ArgumentCheck arguments{MatMul::name};
  const DType type = arguments.working_type("left", op.left.whole);
  arguments.vector("left", op.left.whole, type, op.left.whole.size());
  arguments.vector("right", op.right.whole, type, op.right.whole.size());
  arguments.vector("output", op.output.whole, op.output.whole.type == DType::F32 ? DType::F32 : type,
                   op.output.whole.size());
  for (const MatrixView* view : {&op.left, &op.right, &op.output}) {
    arguments.require(view->first_col + view->stored_cols <= view->whole.cols,
                      "a view must lie within its matrix");
  }
  arguments.require(!op.output.is_transposed, "output cannot be transposed");
  arguments.require(op.left.cols() == op.right.rows(), "left must have as many columns as right has rows");
  arguments.require(op.output.rows() == op.left.rows() && op.output.cols() == op.right.cols(),
                    "output must have the rows of left and the columns of right");
}

}  // namespace troupe::compute
