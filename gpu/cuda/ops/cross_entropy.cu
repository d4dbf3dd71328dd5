// Softmax, loss and gradient in one kernel. A block takes a row: one pass finds the softmax's largest
// logit and denominator together, and a second writes the gradient.

#include <troupe/compute/ops/cross_entropy.hpp>

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "cuda_ops.hpp"
#include "kernels/reduce.cuh"

namespace troupe::gpu::kernels {
namespace {

// With blocks this large, two at a time on a multiprocessor, few enough rows are under way that the
// second pass can find them in the L2 cache.
constexpr unsigned most_loss_threads = 1024;

/// Padding reads as minus infinity, which has probability 0.
template <int N, class T>
__device__ Pack<N> load_logits(const T* row, unsigned col, unsigned classes) {
  Pack<N> x = load<N>(row + col);
  if (col + N > classes) {
    for (int i = 0; i < N; ++i) x[i] = col + i < classes ? x[i] : -INFINITY;
  }
  return x;
}

template <class T, int N>
__global__ void __launch_bounds__(most_loss_threads) cross_entropy_kernel(const compute::CrossEntropy op) {
  const std::size_t row = blockIdx.x;
  const auto cols = static_cast<unsigned>(op.logits.cols);
  const auto classes = static_cast<unsigned>(op.classes);
  const unsigned stride = blockDim.x * N;
  const T* logits = data_of<T>(op.logits) + row * cols;
  T* d_logits = op.d_logits.data ? data_of<T>(op.d_logits) + row * cols : nullptr;
  float* loss = data_of<float>(op.losses) + row;

  const std::int32_t target = data_of<std::int32_t>(op.targets)[row];
  if (target < 0) {
    if (threadIdx.x == 0) *loss = 0;
    for (unsigned col = threadIdx.x * N; d_logits && col < cols; col += stride)
      store(d_logits + col, Pack<N>{});
    return;
  }
  // Read before the barriers, after which the gradient may overwrite it.
  const float target_logit = load<1>(logits + target)[0];

  float own_peak = -FLT_MAX;
  float own_sum = 0;
  for (unsigned col = threadIdx.x * N; col < classes; col += stride) {
    const Pack<N> x = load_logits<N>(logits, col, classes);
    float peak = own_peak;
    for (int i = 0; i < N; ++i) peak = fmaxf(peak, x[i]);
    own_sum *= __expf(own_peak - peak);
    for (int i = 0; i < N; ++i) own_sum += __expf(x[i] - peak);
    own_peak = peak;
  }
  const float peak = across_block(own_peak, -FLT_MAX, shared_floats(), Larger{});
  const float sum = across_block(own_sum * __expf(own_peak - peak), 0, shared_floats() + warp_size, Plus{});
  if (threadIdx.x == 0) *loss = logf(sum) + (peak - target_logit);
  if (!d_logits) return;

  const float* row_scales = data_of<float>(op.row_scales);
  const float scale = op.gradient_scale * (row_scales ? row_scales[row] : 1);
  const float share = scale / sum;
  for (unsigned col = threadIdx.x * N; col < cols; col += stride) {
    Pack<N> x = load_logits<N>(logits, col, classes);
    for (int i = 0; i < N; ++i) {
      const float hit = col + i == static_cast<unsigned>(target) ? scale : 0;
      x[i] = col + i < classes ? __expf(x[i] - peak) * share - hit : 0;
    }
    store(d_logits + col, x);
  }
}

void run(Queue& queue, const compute::CrossEntropy& op) {
  with_format(op.logits, {op.d_logits}, [&]<class T, int N>(Format<T, N>) {
    constexpr std::size_t packs_per_thread = 4;
    const std::size_t warps = divide_up(op.logits.cols, warp_size * N * packs_per_thread);
    const auto threads = static_cast<unsigned>(std::min<std::size_t>(warps * warp_size, most_loss_threads));
    launch(queue.stream(), {op.logits.rows, threads, 2 * warp_size}, cross_entropy_kernel<T, N>, op);
  });
}

}  // namespace

void add_cross_entropy_ops(CudaOps& ops) { ops.add<compute::CrossEntropy>(run); }

}  // namespace troupe::gpu::kernels
