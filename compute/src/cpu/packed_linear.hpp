#pragma once

// Multiplication by a matrix that `PackMatrix` has packed.
//
// The matrix is taken as 32-bit words: a float, or two neighbouring bf16 numbers. Each 32 rows are a panel,
// which is stored transposed: the first word of each row, then the second, and so on.

#include <troupe/compute/ops/pack_matrix.hpp>

#include "cpu/gemm.hpp"

namespace troupe::compute {

[[nodiscard]] inline std::size_t words_in_row(const Tensor& matrix) {
  return matrix.cols * size_of(matrix.type) / sizeof(float);
}

/// Copies one row of a packed matrix to `row`, which has its type.
void unpack_row(const Tensor& packed, std::size_t index, const Tensor& row);

/// output = input * transpose(weight)
struct PackedLinear {
  Tensor input;                           ///< Of the weight's type.
  Tensor weight;                          ///< Packed.
  Tensor output;                          ///< F32
  std::function<void(RowPart)> epilogue;  ///< As in Gemm.
  bool bf16_instructions = has_bf16_instructions();
};

void multiply_packed(CpuContext& cpu, const PackedLinear& linear);

}  // namespace troupe::compute
