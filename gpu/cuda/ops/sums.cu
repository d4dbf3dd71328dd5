// The sum of a whole tensor, and of a matrix's rows.

#include <troupe/compute/ops/sums.hpp>

#include <algorithm>

#include "cuda_ops.hpp"
#include "kernels/kernels.hpp"
#include "kernels/reduce.cuh"

namespace troupe::gpu::kernels {
namespace {

/// Block b sums its share of the input into totals[b].
template <class T, int N>
__global__ void __launch_bounds__(block_threads)
    sum_kernel(const T* input, std::size_t size, bool squares, float* totals, bool add_to_totals) {
  const std::size_t packs = size / N;
  Pack<N> sums{};
#pragma unroll 4
  for (std::size_t pack = thread_in_grid(); pack < packs; pack += std::size_t{gridDim.x} * block_threads) {
    const Pack<N> x = load<N>(input + pack * N);
    for (int i = 0; i < N; ++i) sums[i] += squares ? x[i] * x[i] : x[i];
  }
  float sum = 0;
  for (int i = 0; i < N; ++i) sum += sums[i];
  if (const std::size_t at = packs * N + thread_in_grid(); at < size) {
    const float x = load<1>(input + at)[0];
    sum += squares ? x * x : x;
  }
  sum = across_block(sum, 0, shared_floats(), Plus{});
  if (threadIdx.x == 0) totals[blockIdx.x] = add_to_totals ? totals[blockIdx.x] + sum : sum;
}

/// The elements of a matrix, as the terms of its column sums.
template <class T, int N>
struct Elements {
  static constexpr int count = 1;
  const T* matrix;

  __device__ void add_to(Pack<N>* sums, std::size_t /*row*/, std::size_t at) const {
    sums[0] += load<N>(matrix + at);
  }
};

/// Takes an input of either type, so that it serves SumSquares too.
void run(Queue& queue, const compute::Sum& op) {
  const std::size_t size = op.input.size();
  if (size == 0) return;
  with_type(op.input.type, [&]<class T>(T) {
    constexpr int widest = 16 / sizeof(T);
    const std::size_t blocks =
        std::min<std::size_t>(divide_up(size, widest * block_threads), 8 * queue.multiprocessors());
    auto* by_block = static_cast<float*>(queue.scratch().take(blocks * sizeof(float)));
    launch(queue.stream(), {blocks, block_threads, block_warps},
           all_aligned({op.input}) ? sum_kernel<T, widest> : sum_kernel<T, 1>, data_of<T>(op.input), size,
           op.squares, by_block, false);
    launch(queue.stream(), {1, block_threads, block_warps}, sum_kernel<float, 4>, by_block, blocks, false,
           data_of<float>(op.total), true);
  });
}

void run(Queue& queue, const compute::SumSquares& op) { run(queue, compute::Sum{op.input, op.total, true}); }

void run(Queue& queue, const compute::SumRows& op) { add_rows(queue, op.input, op.total); }

}  // namespace

void add_bands(Queue& queue, const float* band_sums, unsigned bands, std::size_t cols, float* total) {
  launch_column_sums(queue, ColumnSums<1, Elements<float, 1>>{{band_sums}, bands, cols, 1, {total}, true});
}

void add_rows(Queue& queue, const Tensor& input, const Tensor& total) {
  with_format(input, {}, [&]<class T, int N>(Format<T, N>) {
    add_column_sums<N>(queue, Elements<T, N>{data_of<T>(input)}, input.rows, input.cols,
                       {data_of<float>(total)});
  });
}

void add_sums_ops(CudaOps& ops) {
  ops.add<compute::Sum>(run);
  ops.add<compute::SumSquares>(run);
  ops.add<compute::SumRows>(run);
}

}  // namespace troupe::gpu::kernels
