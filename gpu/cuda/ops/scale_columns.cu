// Multiplying the columns of a matrix by scales that repeat along each row.

#include <troupe/compute/ops/scale_columns.hpp>

#include "cuda_ops.hpp"
#include "kernels/packs.cuh"

namespace troupe::gpu::kernels {
namespace {

/// A thread takes one pack of the values. The scales may start again in the middle of it.
template <class T, int N>
__global__ void __launch_bounds__(block_threads) scale_columns_kernel(const compute::ScaleColumns op) {
  const std::size_t first = thread_in_grid() * N;
  const std::size_t row = first / op.values.cols;
  if (row >= op.values.rows) return;
  const float* scales = data_of<float>(op.scales) + (op.scales.rows == 1 ? 0 : row * op.scales.cols);
  std::size_t col = first % op.scales.cols;
  Pack<N> pack = load<N>(data_of<T>(op.values) + first);
  for (int i = 0; i < N; ++i) {
    pack[i] *= scales[col];
    if (++col == op.scales.cols) col = 0;
  }
  store(data_of<T>(op.values) + first, pack);
}

void run(Queue& queue, const compute::ScaleColumns& op) {
  with_format(op.values, {}, [&]<class T, int N>(Format<T, N>) {
    launch(queue.stream(), thread_for_each(op.values.size() / N), scale_columns_kernel<T, N>, op);
  });
}

}  // namespace

void add_scale_columns_ops(CudaOps& ops) { ops.add<compute::ScaleColumns>(run); }

}  // namespace troupe::gpu::kernels
