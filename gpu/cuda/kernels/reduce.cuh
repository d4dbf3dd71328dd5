#pragma once

// Reductions in a fixed order. Every thread of the warp or block must call them, and gets the result.

#include <algorithm>
#include <bit>

#include "packs.cuh"
#include "queue.hpp"

namespace troupe::gpu::kernels {

struct Plus {
  __device__ float operator()(float a, float b) const { return a + b; }
};

struct Larger {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

template <class Combine>
__device__ float across_warp(float value, Combine combine) {
  for (int distance = warp_size / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(0xFFFFFFFFU, value, distance));
  }
  return value;
}

/// A team is some neighbouring lanes of a warp that share a short row. This is the smallest that has a lane
/// for each pack, or else the whole warp.
[[nodiscard]] inline unsigned team_size_for(std::size_t packs) {
  return static_cast<unsigned>(std::bit_ceil(std::min<std::size_t>(packs, warp_size)));
}

/// Each team gets its own sum.
__device__ inline float sum_across_team(float value, unsigned team_size) {
  for (auto distance = static_cast<int>(team_size / 2); distance > 0; distance /= 2) {
    value += __shfl_xor_sync(0xFFFFFFFFU, value, distance);
  }
  return value;
}

/// `slots` is shared memory, a float for each warp, that nothing else uses.
template <class Combine>
__device__ float across_block(float value, float identity, float* slots, Combine combine) {
  value = across_warp(value, combine);
  if (lane() == 0) slots[warp_in_block()] = value;
  __syncthreads();
  return across_warp(lane() < blockDim.x / warp_size ? slots[lane()] : identity, combine);
}

/// Sums `Terms::count` terms down each column of a matrix. The rows are dealt into bands, and a block
/// takes 32 packs of columns of one band. The sum of term k over band b goes to row b of `sums[k]`.
template <int N, class Terms>
struct ColumnSums {
  Terms terms;
  std::size_t rows;
  std::size_t cols;
  unsigned bands;
  float* sums[Terms::count];
  bool add_to_sums;
};

template <int N, class Terms>
__global__ void __launch_bounds__(block_threads) column_sums_kernel(const ColumnSums<N, Terms> job) {
  const unsigned tiles = gridDim.x / job.bands;
  const unsigned band = blockIdx.x / tiles;
  const std::size_t tile_start = std::size_t{blockIdx.x % tiles} * warp_size * N;
  const std::size_t col = tile_start + lane() * N;

  Pack<N> own[Terms::count] = {};
  if (col < job.cols) {
    const std::size_t stride = std::size_t{job.bands} * block_warps;
#pragma unroll 4
    for (std::size_t row = band * block_warps + warp_in_block(); row < job.rows; row += stride) {
      job.terms.add_to(own, row, row * job.cols + col);
    }
  }

  constexpr unsigned tile_cols = warp_size * N;
  for (int k = 0; k < Terms::count; ++k) {
    float* by_warp = shared_floats() + k * block_warps * tile_cols;
    for (int i = 0; i < N; ++i) by_warp[threadIdx.x * N + i] = own[k][i];
    __syncthreads();
    if (threadIdx.x >= tile_cols || tile_start + threadIdx.x >= job.cols) continue;
    float* sum = job.sums[k] + band * job.cols + tile_start + threadIdx.x;
    float total = 0;
    for (unsigned warp = 0; warp < block_warps; ++warp) total += by_warp[warp * tile_cols + threadIdx.x];
    *sum = job.add_to_sums ? *sum + total : total;
  }
}

template <int N, class Terms>
void launch_column_sums(Queue& queue, const ColumnSums<N, Terms>& job) {
  const Grid grid{divide_up(job.cols, warp_size * N) * job.bands, block_threads,
                  Terms::count * block_threads * N};
  launch(queue.stream(), grid, column_sums_kernel<N, Terms>, job);
}

/// total[col] += the sum of that column of a short matrix, in one pass.
void add_bands(Queue& queue, const float* band_sums, unsigned bands, std::size_t cols, float* total);

/// Enough bands for their blocks to fill the GPU.
template <int N>
[[nodiscard]] unsigned bands_for(const Queue& queue, std::size_t rows, std::size_t cols) {
  const std::size_t to_fill =
      std::max<std::size_t>(4 * queue.multiprocessors() / divide_up(cols, warp_size * N), 1);
  return static_cast<unsigned>(std::min(to_fill, divide_up(rows, block_warps)));
}

/// totals[k][col] += the sum over all rows of term k. One pass sums bands of rows, in enough blocks to
/// fill the GPU, and a second adds up the bands.
template <int N, class Terms>
void add_column_sums(Queue& queue, const Terms& terms, std::size_t rows, std::size_t cols,
                     float* const (&totals)[Terms::count]) {
  if (rows * cols == 0) return;
  const unsigned bands = bands_for<N>(queue, rows, cols);
  auto* band_sums = static_cast<float*>(queue.scratch().take(Terms::count * bands * cols * sizeof(float)));

  ColumnSums<N, Terms> first{terms, rows, cols, bands, {}, false};
  for (int k = 0; k < Terms::count; ++k) first.sums[k] = band_sums + k * bands * cols;
  launch_column_sums(queue, first);
  for (int k = 0; k < Terms::count; ++k) add_bands(queue, first.sums[k], bands, cols, totals[k]);
}

}  // namespace troupe::gpu::kernels
