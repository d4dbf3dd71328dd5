#include "cpu/gemm.hpp"

#include <algorithm>

namespace troupe::compute {
namespace {

/// Into how many bands of rows the threads divide an output; each band is divided by columns. A thread packs
/// the operands of its own rectangle, which is least work when that is nearly square.
std::size_t count_row_bands(std::size_t threads, std::size_t rows, std::size_t cols) {
  const auto packed = [&](std::size_t bands) { return rows / bands + cols * bands / threads; };
  std::size_t best = 1;
  for (std::size_t bands = 2; bands <= threads; ++bands) {
    if (threads % bands == 0 && packed(bands) < packed(best)) best = bands;
  }
  return best;
}

/// Where part `index` of `parts` begins, on a multiple of `tile`.
std::size_t boundary(std::size_t size, std::size_t tile, std::size_t index, std::size_t parts) {
  return std::min(size, round_up(size * index / parts, tile));
}

}  // namespace

std::optional<GemmPart> part_for(const Gemm& gemm, std::size_t thread, std::size_t threads) {
  const GemmKernel& kernel = gemm_kernel();
  const std::size_t rows = gemm.output.rows();
  const std::size_t cols = gemm.output.cols();
  const std::size_t bands = count_row_bands(threads, rows, cols);
  const std::size_t across = threads / bands;
  const std::size_t band = thread / across;
  const std::size_t column = thread % across;
  const GemmPart part{
      boundary(rows, kernel.tile_rows, band, bands), boundary(rows, kernel.tile_rows, band + 1, bands),
      boundary(cols, kernel.tile_cols, column, across), boundary(cols, kernel.tile_cols, column + 1, across)};
  if (part.first_row == part.end_row || part.first_col == part.end_col) return std::nullopt;
  return part;
}

void multiply(CpuContext& cpu, const Gemm& gemm) {
  const std::size_t rows = gemm.output.rows();
  const std::size_t cols = gemm.output.cols();
  if (rows == 0 || cols == 0) return;
  if (gemm.left.cols() == 0) {
    for (std::size_t row = 0; row < rows; ++row) {
      if (!gemm.accumulate) std::fill_n(row_of(gemm.output.whole, row) + gemm.output.first_col, cols, 0.0F);
      if (gemm.epilogue) gemm.epilogue({row, 0, cols});
    }
    return;
  }
  if (gemm.left.whole.type == DType::BF16 && gemm.right.whole.type == DType::BF16 &&
      has_bf16_instructions()) {
    multiply_with_onednn(cpu, gemm);
    return;
  }
  const GemmKernel& kernel = gemm_kernel();
  const std::span<float> scratch = cpu.scratch.take(kernel.scratch_floats * cpu.threads);
  cpu.parallel_for(cpu.threads, [&](Share share) {
    if (const std::optional<GemmPart> part = part_for(gemm, share.thread, cpu.threads))
      kernel.multiply(gemm, *part, &scratch[kernel.scratch_floats * share.thread]);
  });
}

}  // namespace troupe::compute
