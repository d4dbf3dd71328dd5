#include <troupe/compute/ops/matmul.hpp>

#include "cuda_ops.hpp"
#include "errors.hpp"
#include "gemm.hpp"

namespace troupe::gpu::kernels {
namespace {

/// The view must not be empty.
Matrix matrix_of_view(const compute::MatrixView& view) {
  const compute::Tensor& whole = view.whole;
  return {whole.slice(view.first_col, 0).data,
          {whole.type, whole.rows, view.stored_cols, whole.cols, 0, view.is_transposed}};
}

void run_matmul(const CudaOps::Resources& gpu, const compute::MatMul& op) {
  if (op.output.rows() == 0 || op.output.cols() == 0) return;
  const Matrix output = matrix_of_view(op.output);
  if (op.left.cols() != 0) {
    gpu.gemm.run({.left = matrix_of_view(op.left),
                  .right = matrix_of_view(op.right),
                  .output = output,
                  .addend = op.accumulate ? output.data : nullptr,
                  .scale = op.scale});
  } else if (!op.accumulate) {
    // A sum of no terms is 0, and cuBLAS takes no empty matrix.
    const MatrixLayout& layout = output.layout;
    const std::size_t element = compute::size_of(layout.type);
    check_cuda(cudaMemset2DAsync(output.data, layout.row_stride * element, 0, layout.cols * element,
                                 layout.rows, gpu.queue.stream()),
               "cannot clear memory");
  }
}

}  // namespace

void add_matmul_ops(CudaOps& ops) {
  ops.add_call<compute::MatMul>("calling cuBLAS",
                                [&gpu = ops.resources()](const auto& op) { run_matmul(gpu, op); });
}

}  // namespace troupe::gpu::kernels
