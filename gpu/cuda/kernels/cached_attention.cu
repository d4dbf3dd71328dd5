// Filling a cache of keys and values, and attending to it.

#include <cfloat>
#include <cmath>

#include "kernels.hpp"
#include "reduce.cuh"

namespace troupe::gpu::kernels {
namespace {

/// A thread takes one element of one cached head of one row.
template <class T>
__global__ void __launch_bounds__(block_threads) fill_cache_kernel(const compute::FillCache kernel) {
  const compute::AttentionShape& shape = kernel.shape;
  const compute::KeyValueCache& cache = kernel.cache;
  const std::size_t col = thread_in_grid() % shape.head_width;
  const std::size_t head = thread_in_grid() / shape.head_width % cache.heads;
  const std::size_t row = thread_in_grid() / shape.head_width / cache.heads;
  if (row >= kernel.qkv.rows) return;
  const std::int32_t position = data_of<std::int32_t>(kernel.positions)[row];
  if (position < 0) return;
  const std::size_t width = shape.heads * shape.head_width;
  const T* key = data_of<T>(kernel.qkv) + (3 * row + 1) * width + head * (width / cache.heads) + col;
  const std::size_t to =
      ((row / shape.length * cache.heads + head) * cache.capacity + position) * shape.head_width + col;
  data_of<T>(cache.keys)[to] = key[0];
  data_of<T>(cache.values)[to] = key[width];
}

/// A block takes one head of one row. Its warps divide the positions, and its lanes the head's elements.
/// `all_scores` has the cache's capacity for each block.
template <class T>
__global__ void __launch_bounds__(block_threads)
    cached_attention_kernel(const compute::CachedAttention kernel, float* all_scores) {
  const compute::AttentionShape& shape = kernel.shape;
  const compute::KeyValueCache& cache = kernel.cache;
  const std::size_t cols = shape.head_width;
  const std::size_t row = blockIdx.x / shape.heads;
  const std::size_t head = blockIdx.x % shape.heads;
  const std::int32_t position = data_of<std::int32_t>(kernel.positions)[row];
  const unsigned seen = position < 0 ? 0 : position + 1;
  const std::size_t first =
      (row / shape.length * cache.heads + head / (shape.heads / cache.heads)) * cache.capacity * cols;
  const T* query = data_of<T>(kernel.qkv) + row * kernel.qkv.cols + head * cols;
  float* scores = all_scores + blockIdx.x * cache.capacity;

  float own_peak = -FLT_MAX;
  for (unsigned at = warp_in_block(); at < seen; at += block_warps) {
    const T* key = data_of<T>(cache.keys) + first + at * cols;
    float part = 0;
    for (std::size_t col = lane(); col < cols; col += warp_size)
      part += load<1>(query + col)[0] * load<1>(key + col)[0];
    const float score = across_warp(part, Plus{}) / sqrtf(static_cast<float>(cols));
    if (lane() == 0) scores[at] = score;
    own_peak = fmaxf(own_peak, score);
  }
  const float peak = across_block(own_peak, -FLT_MAX, shared_floats(), Larger{});
  float own_sum = 0;
  for (unsigned at = threadIdx.x; at < seen; at += block_threads) {
    scores[at] = __expf(scores[at] - peak);
    own_sum += scores[at];
  }
  const float sum = across_block(own_sum, 0, shared_floats() + block_warps, Plus{});

  float* by_warp = shared_floats() + 2 * block_warps;
  for (std::size_t tile = 0; tile < cols; tile += warp_size) {
    const std::size_t col = tile + lane();
    float mixed = 0;
    for (unsigned at = warp_in_block(); col < cols && at < seen; at += block_warps) {
      mixed += scores[at] * load<1>(data_of<T>(cache.values) + first + at * cols + col)[0];
    }
    by_warp[threadIdx.x] = mixed;
    __syncthreads();
    if (warp_in_block() == 0 && col < cols) {
      for (unsigned warp = 1; warp < block_warps; ++warp) mixed += by_warp[warp * warp_size + lane()];
      store(data_of<T>(kernel.output) + blockIdx.x * cols + col, Pack<1>{{seen == 0 ? 0 : mixed / sum}});
    }
    __syncthreads();
  }
}

}  // namespace

void run(Queue& queue, const compute::FillCache& kernel) {
  const Grid grid = thread_for_each(kernel.shape.rows() * kernel.cache.heads * kernel.shape.head_width);
  with_type(kernel.qkv.type, [&]<class T>(T) { launch(queue.stream(), grid, fill_cache_kernel<T>, kernel); });
}

void run(Queue& queue, const compute::CachedAttention& kernel) {
  const Grid grid{kernel.shape.rows() * kernel.shape.heads, block_threads, 2 * block_warps + block_threads};
  if (grid.blocks == 0) return;
  auto* scores = static_cast<float*>(queue.scratch(grid.blocks * kernel.cache.capacity * sizeof(float)));
  with_type(kernel.qkv.type,
            [&]<class T>(T) { launch(queue.stream(), grid, cached_attention_kernel<T>, kernel, scores); });
}

}  // namespace troupe::gpu::kernels
