// Filling a cache of keys and values, and attending to it.

#include <troupe/compute/ops/cache.hpp>

#include <cfloat>
#include <cmath>

#include "cuda_ops.hpp"
#include "kernels/reduce.cuh"

namespace troupe::gpu::kernels {
namespace {

/// Finds rows in a cache. Their sequences are listed, or else each `length` rows are one.
struct CacheIndex {
  compute::CachedRows rows;
  std::size_t length = 0;

  [[nodiscard]] __device__ std::int32_t position(std::size_t row) const {
    return data_of<std::int32_t>(rows.positions)[row];
  }
  /// The element of the cache at which position 0 starts, for a row that is not padding.
  [[nodiscard]] __device__ std::size_t start(std::size_t row, std::size_t cached_head) const {
    const std::size_t sequence = length == 0 ? data_of<std::int32_t>(rows.sequences)[row] : row / length;
    return (sequence * rows.cache.heads + cached_head) * rows.cache.capacity * rows.heads.width;
  }
};

/// A thread takes one pack of one cached head of one row. Where rows repeat a key for several heads, the
/// first of them is stored.
template <class T, int N>
__global__ void __launch_bounds__(block_threads) store_in_cache_kernel(const CacheIndex index) {
  const compute::Heads& heads = index.rows.heads;
  const compute::KeyValueCache& cache = index.rows.cache;
  const std::size_t col = thread_in_grid() * N % heads.width;
  const std::size_t head = thread_in_grid() * N / heads.width % cache.heads;
  const std::size_t row = thread_in_grid() * N / heads.width / cache.heads;
  if (row >= index.rows.qkv.rows) return;
  const std::int32_t position = index.position(row);
  if (position < 0) return;
  const T* key = data_of<T>(index.rows.qkv) + row * index.rows.qkv.cols +
                 (heads.queries + head * (heads.keys / cache.heads)) * heads.width + col;
  const std::size_t to = index.start(row, head) + position * heads.width + col;
  store(data_of<T>(cache.keys) + to, load<N>(key));
  store(data_of<T>(cache.values) + to, load<N>(key + heads.keys * heads.width));
}

/// A softmax-weighted sum of values that is built up a few positions at a time.
template <int N>
struct OnlineSoftmax {
  float peak = -FLT_MAX;
  float sum = 0;    ///< Of exp(score - peak).
  Pack<N> mixed{};  ///< The values, with those weights.

  __device__ void add(float score, const Pack<N>& value) {
    const float new_peak = fmaxf(peak, score);
    const float kept = __expf(peak - new_peak);
    const float weight = __expf(score - new_peak);
    for (int i = 0; i < N; ++i) mixed[i] = mixed[i] * kept + value[i] * weight;
    sum = sum * kept + weight;
    peak = new_peak;
  }
};

/// One query head, and the cached positions that it sees.
template <class T>
struct CacheQuery {
  const T* query;
  const T* keys;
  const T* values;
  unsigned width;
  unsigned seen;
};

/// A team takes this many neighbouring positions at once, so that several loads are in flight.
constexpr int positions_per_turn = 4;

/// The block's teams divide the positions. Each lane mixes the pack of the values that starts at `value_col`.
template <class T, int N>
__device__ OnlineSoftmax<N> attend_as_team(const CacheQuery<T>& head, unsigned team_size,
                                           unsigned value_col) {
  const float scale = 1 / sqrtf(static_cast<float>(head.width));
  const unsigned per_warp = warp_size / team_size * positions_per_turn;
  OnlineSoftmax<N> own;
  // The lanes of a warp go round equally often, as its shuffles need.
  for (unsigned start = warp_in_block() * per_warp; start < head.seen; start += block_warps * per_warp) {
    const unsigned first = start + lane() / team_size * positions_per_turn;
    // A position past the end reads the last one again, and is then left out.
    std::size_t offsets[positions_per_turn];
    Pack<N> values[positions_per_turn] = {};
    float dots[positions_per_turn] = {};
#pragma unroll
    for (int k = 0; k < positions_per_turn; ++k) {
      offsets[k] = std::size_t{first + k < head.seen ? first + k : head.seen - 1} * head.width;
      if (value_col < head.width) values[k] = load<N>(head.values + offsets[k] + value_col);
    }
    for (unsigned col = lane() % team_size * N; col < head.width; col += team_size * N) {
      const Pack<N> query = load<N>(head.query + col);
#pragma unroll
      for (int k = 0; k < positions_per_turn; ++k)
        dots[k] += dot_of(query, load<N>(head.keys + offsets[k] + col));
    }
#pragma unroll
    for (int k = 0; k < positions_per_turn; ++k) {
      const float score = sum_across_team(dots[k], team_size) * scale;
      if (first + k < head.seen) own.add(score, values[k]);
    }
  }
  return own;
}

/// A block takes one query head of one row, and a tile of its output: a pack for each lane of a team. Only a
/// head of more than 32 packs has several tiles.
template <class T, int N>
__global__ void __launch_bounds__(block_threads)
    attend_to_cache_kernel(const CacheIndex index, std::size_t window, T* output, unsigned team_size) {
  const compute::CachedRows& rows = index.rows;
  const auto width = static_cast<unsigned>(rows.heads.width);
  const unsigned tile_cols = team_size * N;
  const unsigned tiles = (width + tile_cols - 1) / tile_cols;
  const unsigned tile_start = blockIdx.x % tiles * tile_cols;
  const std::size_t row = blockIdx.x / tiles / rows.heads.queries;
  const std::size_t head = blockIdx.x / tiles % rows.heads.queries;
  T* result = output + std::size_t{blockIdx.x / tiles} * width + tile_start;
  const bool writes = threadIdx.x < tile_cols && tile_start + threadIdx.x < width;

  const std::int32_t position = index.position(row);
  if (position < 0) {
    if (writes) store(result + threadIdx.x, Pack<1>{});
    return;
  }
  const unsigned end = position + 1;
  const unsigned seen = window != 0 && window < end ? static_cast<unsigned>(window) : end;
  const std::size_t first =
      index.start(row, head / (rows.heads.queries / rows.cache.heads)) + std::size_t{end - seen} * width;
  const CacheQuery<T> query{data_of<T>(rows.qkv) + row * rows.qkv.cols + head * width,
                            data_of<T>(rows.cache.keys) + first, data_of<T>(rows.cache.values) + first, width,
                            seen};
  const OnlineSoftmax<N> own = attend_as_team<T, N>(query, team_size, tile_start + lane() % team_size * N);

  // Each team's peak, sum and tile.
  float* peaks = shared_floats();
  float* sums = peaks + block_threads;
  float* mixed = sums + block_threads;
  if (threadIdx.x % team_size == 0) {
    peaks[threadIdx.x / team_size] = own.peak;
    sums[threadIdx.x / team_size] = own.sum;
  }
  for (int i = 0; i < N; ++i) mixed[threadIdx.x * N + i] = own.mixed[i];
  __syncthreads();
  if (!writes) return;

  const unsigned teams = block_threads / team_size;
  float peak = -FLT_MAX;
  for (unsigned team = 0; team < teams; ++team) peak = fmaxf(peak, peaks[team]);
  float sum = 0;
  float total = 0;
  for (unsigned team = 0; team < teams && team * positions_per_turn < seen; ++team) {
    const float weight = __expf(peaks[team] - peak);
    sum += weight * sums[team];
    total += weight * mixed[team * tile_cols + threadIdx.x];
  }
  store(result + threadIdx.x, Pack<1>{{total / sum}});
}

template <class Body>
void with_cache_format(const compute::CachedRows& rows, Body body) {
  with_format(in_rows_of(rows.qkv, rows.heads.width), {rows.cache.keys, rows.cache.values}, body);
}

void store_in_cache(Queue& queue, const CacheIndex& index) {
  const compute::CachedRows& rows = index.rows;
  with_cache_format(rows, [&]<class T, int N>(Format<T, N>) {
    launch(queue.stream(), thread_for_each(rows.qkv.rows * rows.cache.heads * rows.heads.width / N),
           store_in_cache_kernel<T, N>, index);
  });
}

void attend_to_cache(Queue& queue, const CacheIndex& index, std::size_t window, const Tensor& output) {
  const compute::Heads& heads = index.rows.heads;
  with_cache_format(index.rows, [&]<class T, int N>(Format<T, N>) {
    const unsigned team_size = team_size_for(heads.width / N);
    const Grid grid{output.rows * heads.queries * divide_up(heads.width, team_size * N), block_threads,
                    (2 + N) * block_threads};
    launch(queue.stream(), grid, attend_to_cache_kernel<T, N>, index, window, data_of<T>(output), team_size);
  });
}

/// The rows of FillCache or CachedAttention.
template <class Op>
CacheIndex index_of_repeated_rows(const Op& op) {
  return {{{op.shape.heads, op.shape.heads, op.shape.head_width}, op.qkv, {}, op.positions, op.cache},
          op.shape.length};
}

void run(Queue& queue, const compute::StoreInCache& op) { store_in_cache(queue, {op.rows}); }

void run(Queue& queue, const compute::AttendToCache& op) {
  attend_to_cache(queue, {op.rows}, op.window, op.output);
}

void run(Queue& queue, const compute::FillCache& op) { store_in_cache(queue, index_of_repeated_rows(op)); }

void run(Queue& queue, const compute::CachedAttention& op) {
  attend_to_cache(queue, index_of_repeated_rows(op), 0, op.output);
}

}  // namespace

void add_cache_ops(CudaOps& ops) {
  ops.add<compute::StoreInCache>(run);
  ops.add<compute::AttendToCache>(run);
  ops.add<compute::FillCache>(run);
  ops.add<compute::CachedAttention>(run);
}

}  // namespace troupe::gpu::kernels
