#pragma once

// Storing keys and values in a cache of any layout, and attending to them.
//
// A `Layout` says where they lie. `layout.places(row, cached_head)` is a function from a position of that
// row's sequence to the first element of the head there. It is asked only about places that are stored.

#include <troupe/compute/ops/heads.hpp>

#include <cfloat>
#include <cmath>

#include "reduce.cuh"

namespace troupe::gpu::kernels {

/// Rows of queries, keys and values, and their cache.
template <class Layout>
struct RowsInCache {
  compute::Heads heads;
  Tensor qkv;
  Tensor positions;  ///< A negative one marks padding.
  Tensor keys;
  Tensor values;
  std::size_t cached_heads;  ///< Divides `heads.keys`.
  Layout layout;
};

/// A thread takes one pack of one cached head of one row. Where rows repeat a key for several heads, the
/// first of them is stored.
template <class T, int N, class Layout>
__global__ void __launch_bounds__(block_threads) store_in_cache_kernel(const RowsInCache<Layout> rows) {
  const compute::Heads& heads = rows.heads;
  const std::size_t col = thread_in_grid() * N % heads.width;
  const std::size_t head = thread_in_grid() * N / heads.width % rows.cached_heads;
  const std::size_t row = thread_in_grid() * N / heads.width / rows.cached_heads;
  if (row >= rows.qkv.rows) return;
  const std::int32_t position = data_of<std::int32_t>(rows.positions)[row];
  if (position < 0) return;
  const T* key = data_of<T>(rows.qkv) + row * rows.qkv.cols +
                 (heads.queries + head * (heads.keys / rows.cached_heads)) * heads.width + col;
  const std::size_t to = rows.layout.places(row, head)(position) + col;
  store(data_of<T>(rows.keys) + to, load<N>(key));
  store(data_of<T>(rows.values) + to, load<N>(key + heads.keys * heads.width));
}

/// A softmax-weighted sum of values that is built up a few positions at a time.
template <int N>
struct OnlineSoftmax {
  float peak = -FLT_MAX;
  float sum = 0;       ///< Of exp(score - peak).
  Pack<N> weighted{};  ///< The values, with those weights.

  __device__ void add(float score, const Pack<N>& value) {
    const float new_peak = fmaxf(peak, score);
    const float rescale = __expf(peak - new_peak);
    const float weight = __expf(score - new_peak);
    for (int i = 0; i < N; ++i) weighted[i] = weighted[i] * rescale + value[i] * weight;
    sum = sum * rescale + weight;
    peak = new_peak;
  }
};

/// One query head, and the cached positions that it sees.
template <class T, class Places>
struct CacheQuery {
  const T* query;
  const T* keys;
  const T* values;
  Places places;
  unsigned width;
  unsigned first_seen;
  unsigned seen;
};

/// A team takes this many neighbouring positions at once, so that several loads are in flight.
inline constexpr int positions_per_step = 4;

/// The block's teams divide the positions. Each lane sums the pack of the values that starts at `value_col`.
template <class T, int N, class Places>
__device__ OnlineSoftmax<N> attend_as_team(const CacheQuery<T, Places>& head, unsigned team_size,
                                           unsigned value_col) {
  const float scale = 1 / sqrtf(static_cast<float>(head.width));
  const unsigned per_warp = warp_size / team_size * positions_per_step;
  OnlineSoftmax<N> own;
  // Every lane of a warp runs the same number of iterations, which the shuffles need.
  for (unsigned start = warp_in_block() * per_warp; start < head.seen; start += block_warps * per_warp) {
    const unsigned first = start + lane() / team_size * positions_per_step;
    // A position past the end reads the last one again, and is then left out.
    std::size_t offsets[positions_per_step];
    Pack<N> values[positions_per_step] = {};
    float dots[positions_per_step] = {};
#pragma unroll
    for (int k = 0; k < positions_per_step; ++k) {
      offsets[k] = head.places(head.first_seen + (first + k < head.seen ? first + k : head.seen - 1));
      if (value_col < head.width) values[k] = load<N>(head.values + offsets[k] + value_col);
    }
    for (unsigned col = lane() % team_size * N; col < head.width; col += team_size * N) {
      const Pack<N> query = load<N>(head.query + col);
#pragma unroll
      for (int k = 0; k < positions_per_step; ++k)
        dots[k] += dot_of(query, load<N>(head.keys + offsets[k] + col));
    }
#pragma unroll
    for (int k = 0; k < positions_per_step; ++k) {
      const float score = sum_across_team(dots[k], team_size) * scale;
      if (first + k < head.seen) own.add(score, values[k]);
    }
  }
  return own;
}

/// A block takes one query head of one row, and a tile of its output: a pack for each lane of a team. Only a
/// head of more than 32 packs has several tiles.
template <class T, int N, class Layout>
__global__ void __launch_bounds__(block_threads)
    attend_to_cache_kernel(const RowsInCache<Layout> rows, std::size_t window, T* output,
                           unsigned team_size) {
  const auto width = static_cast<unsigned>(rows.heads.width);
  const unsigned tile_cols = team_size * N;
  const unsigned tiles = (width + tile_cols - 1) / tile_cols;
  const unsigned tile_start = blockIdx.x % tiles * tile_cols;
  const std::size_t row = blockIdx.x / tiles / rows.heads.queries;
  const std::size_t head = blockIdx.x / tiles % rows.heads.queries;
  T* result = output + std::size_t{blockIdx.x / tiles} * width + tile_start;
  const bool writes = threadIdx.x < tile_cols && tile_start + threadIdx.x < width;

  const std::int32_t position = data_of<std::int32_t>(rows.positions)[row];
  if (position < 0) {
    if (writes) store(result + threadIdx.x, Pack<1>{});
    return;
  }
  const unsigned end = position + 1;
  const unsigned seen = window != 0 && window < end ? static_cast<unsigned>(window) : end;
  auto places = rows.layout.places(row, head / (rows.heads.queries / rows.cached_heads));
  const CacheQuery<T, decltype(places)> query{data_of<T>(rows.qkv) + row * rows.qkv.cols + head * width,
                                              data_of<T>(rows.keys),
                                              data_of<T>(rows.values),
                                              places,
                                              width,
                                              end - seen,
                                              seen};
  const OnlineSoftmax<N> own = attend_as_team<T, N>(query, team_size, tile_start + lane() % team_size * N);

  // Each team's peak, sum and tile.
  float* peaks = shared_floats();
  float* sums = peaks + block_threads;
  float* weighted = sums + block_threads;
  if (threadIdx.x % team_size == 0) {
    peaks[threadIdx.x / team_size] = own.peak;
    sums[threadIdx.x / team_size] = own.sum;
  }
  for (int i = 0; i < N; ++i) weighted[threadIdx.x * N + i] = own.weighted[i];
  __syncthreads();
  if (!writes) return;

  const unsigned teams = block_threads / team_size;
  float peak = -FLT_MAX;
  for (unsigned team = 0; team < teams; ++team) peak = fmaxf(peak, peaks[team]);
  float sum = 0;
  float total = 0;
  for (unsigned team = 0; team < teams && team * positions_per_step < seen; ++team) {
    const float weight = __expf(peaks[team] - peak);
    sum += weight * sums[team];
    total += weight * weighted[team * tile_cols + threadIdx.x];
  }
  store(result + threadIdx.x, Pack<1>{{total / sum}});
}

template <class Layout, class Body>
void with_cache_format(const RowsInCache<Layout>& rows, Body body) {
  with_format(in_rows_of(rows.qkv, rows.heads.width), {rows.keys, rows.values}, body);
}

template <class Layout>
void store_in_cache(Queue& queue, const RowsInCache<Layout>& rows) {
  with_cache_format(rows, [&]<class T, int N>(Format<T, N>) {
    launch(queue.stream(), thread_for_each(rows.qkv.rows * rows.cached_heads * rows.heads.width / N),
           store_in_cache_kernel<T, N, Layout>, rows);
  });
}

template <class Layout>
void attend_to_cache(Queue& queue, const RowsInCache<Layout>& rows, std::size_t window,
                     const Tensor& output) {
  const compute::Heads& heads = rows.heads;
  with_cache_format(rows, [&]<class T, int N>(Format<T, N>) {
    const unsigned team_size = team_size_for(heads.width / N);
    const Grid grid{output.rows * heads.queries * divide_up(heads.width, team_size * N), block_threads,
                    (2 + N) * block_threads};
    launch(queue.stream(), grid, attend_to_cache_kernel<T, N, Layout>, rows, window, data_of<T>(output),
           team_size);
  });
}

}  // namespace troupe::gpu::kernels
