#pragma once

#include <troupe/compute/cpu_device.hpp>
#include <troupe/compute/ops/matmul.hpp>

#include "cpu/cpu_context.hpp"

#include <functional>
#include <optional>

namespace troupe::compute {

/// Some columns of one row of an output.
struct RowPart {
  std::size_t row = 0;
  std::size_t first = 0;
  std::size_t count = 0;
};

/// A general matrix multiplication: output = scale * left * right, or with `accumulate`, output += that.
struct Gemm {
  MatrixView left;    ///< F32 or BF16
  MatrixView right;   ///< Likewise.
  MatrixView output;  ///< F32
  float scale = 1;
  bool accumulate = false;
  /// Optional. Called once for each part of the output when it is complete, from any thread.
  std::function<void(RowPart)> epilogue;
};

/// The result does not depend on the number of threads.
void multiply(CpuContext& cpu, const Gemm& gemm);

/// The same through oneDNN, for operands of one type. `multiply` uses it where the processor has bf16
/// instructions.
void multiply_with_onednn(CpuContext& cpu, const Gemm& gemm);

/// One thread's rectangle of an output.
struct GemmPart {
  std::size_t first_row = 0;
  std::size_t end_row = 0;
  std::size_t first_col = 0;
  std::size_t end_col = 0;
};

/// Nothing if the output is too small to give this thread a part.
[[nodiscard]] std::optional<GemmPart> part_for(const Gemm& gemm, std::size_t thread, std::size_t threads);

/// Troupe's own single-threaded multiplication, for one instruction set.
struct GemmKernel {
  std::size_t tile_rows;
  std::size_t tile_cols;
  std::size_t scratch_floats;
  /// The operands have at least one column.
  void (*multiply)(const Gemm& gemm, const GemmPart& part, float* scratch);
};

/// That of the best instruction set that this processor has.
[[nodiscard]] const GemmKernel& gemm_kernel();

}  // namespace troupe::compute
