// RMSNorm over heads. A team of lanes takes one head of one row.

#include <troupe/compute/ops/head_norm.hpp>

#include <cmath>

#include "cuda_ops.hpp"
#include "kernels/reduce.cuh"

namespace troupe::gpu::kernels {
namespace {

/// The calling thread's head, and its share of the columns. A thread past the last head has no columns, but
/// must still join in the shuffles of its warp.
template <class T, int N>
struct TeamHead {
  __device__ TeamHead(const compute::HeadNorm& op, unsigned heads_in_row, unsigned team_size)
      : index{thread_in_grid() / team_size},
        first_col{threadIdx.x % team_size * N},
        col_stride{team_size * N} {
    const std::size_t row = index / heads_in_row;
    const std::size_t head = index - row * heads_in_row;
    start = row * op.input.cols + head * op.heads.width;
    cols = row < op.input.rows ? static_cast<unsigned>(op.heads.width) : 0;
    weight = data_of<T>(head < op.heads.queries ? op.query_weight : op.key_weight);
    is_value = head >= op.heads.queries + op.heads.keys;
  }

  std::size_t index;
  unsigned first_col;
  unsigned col_stride;
  std::size_t start = 0;
  unsigned cols = 0;
  const T* weight = nullptr;
  bool is_value = false;
};

__device__ inline float inverse_rms(const compute::HeadNorm& op, float own_squares, unsigned team_size) {
  return 1 / sqrtf(sum_across_team(own_squares, team_size) / static_cast<float>(op.heads.width) + op.epsilon);
}

template <class T, int N>
__global__ void __launch_bounds__(block_threads)
    head_norm_kernel(const compute::HeadNorm op, unsigned team_size) {
  const TeamHead<T, N> own{op, static_cast<unsigned>(op.heads.queries + 2 * op.heads.keys), team_size};
  const T* input = data_of<T>(op.input);
  float squares = 0;
  for (unsigned col = own.first_col; col < own.cols; col += own.col_stride) {
    const Pack<N> x = load<N>(input + own.start + col);
    for (int i = 0; i < N; ++i) squares += x[i] * x[i];
  }
  const float scale = inverse_rms(op, squares, team_size);

  for (unsigned col = own.first_col; col < own.cols; col += own.col_stride) {
    Pack<N> x = load<N>(input + own.start + col);
    if (!own.is_value) {
      const Pack<N> weight = load<N>(own.weight + col);
      for (int i = 0; i < N; ++i) x[i] *= scale * weight[i];
    }
    store(data_of<T>(op.output) + own.start + col, x);
  }
}

/// Writes two numbers for each query and key head: the scale that normalises it, and the mean of its
/// normalised input times that input's gradient.
template <class T, int N>
__global__ void __launch_bounds__(block_threads)
    head_norm_statistics_kernel(const compute::HeadNormBackward op, unsigned team_size,
                                const Tensor statistics) {
  const compute::HeadNorm& norm = op.forward;
  const TeamHead<T, N> own{norm, static_cast<unsigned>(norm.heads.queries + norm.heads.keys), team_size};
  float squares = 0;
  float dot = 0;
  for (unsigned col = own.first_col; col < own.cols; col += own.col_stride) {
    const Pack<N> x = load<N>(data_of<T>(norm.input) + own.start + col);
    const Pack<N> gradient = load<N>(data_of<T>(op.gradient) + own.start + col);
    const Pack<N> weight = load<N>(own.weight + col);
    for (int i = 0; i < N; ++i) {
      squares += x[i] * x[i];
      dot += x[i] * gradient[i] * weight[i];
    }
  }
  const float scale = inverse_rms(norm, squares, team_size);
  dot = sum_across_team(dot, team_size);
  if (own.cols == 0 || own.first_col != 0) return;
  data_of<float>(statistics)[2 * own.index] = scale;
  data_of<float>(statistics)[2 * own.index + 1] = dot * scale / static_cast<float>(norm.heads.width);
}

/// The terms of one weight's gradient, over the heads that use it. The column sums visit each element once,
/// so this also turns the output's gradient into the input's. Pointers are those of the first such head.
template <class T, int N>
struct HeadNormTerms {
  static constexpr int count = 1;
  const T* input;
  T* gradient;
  const T* weight;
  const float* statistics;
  std::size_t row_stride;
  unsigned normed_heads;  ///< In a row.
  unsigned cols;
  unsigned width;

  __device__ void add_to(Pack<N>* sums, std::size_t row, std::size_t at) const {
    const auto col = static_cast<unsigned>(at - row * cols);
    const float* of_head = statistics + 2 * (row * normed_heads + col / width);
    const float scale = of_head[0];
    const float projection = of_head[1];
    const Pack<N> x = load<N>(input + row * row_stride + col);
    const Pack<N> gain = load<N>(weight + col % width);
    Pack<N> result = load<N>(gradient + row * row_stride + col);
    for (int i = 0; i < N; ++i) {
      const float normalized = x[i] * scale;
      sums[0][i] += result[i] * normalized;
      result[i] = scale * (result[i] * gain[i] - normalized * projection);
    }
    store(gradient + row * row_stride + col, result);
  }
};

template <class T, int N>
void launch_head_norm_backward(Queue& queue, const compute::HeadNormBackward& op) {
  const compute::HeadNorm& norm = op.forward;
  const compute::Heads& heads = norm.heads;
  const std::size_t rows = norm.input.rows;
  const std::size_t normed_heads = heads.queries + heads.keys;
  const unsigned bands = bands_for<N>(queue, rows, heads.query_cols());
  const auto placed = queue.scratch().place<2>({unplaced(compute::DType::F32, rows * normed_heads, 2),
                                                unplaced(compute::DType::F32, bands, heads.query_cols())});
  const auto* statistics = data_of<float>(placed[0]);
  auto* band_sums = data_of<float>(placed[1]);

  const unsigned team_size = team_size_for(heads.width / N);
  launch(queue.stream(), thread_for_each(rows * normed_heads * team_size), head_norm_statistics_kernel<T, N>,
         op, team_size, placed[0]);

  for (const bool keys : {false, true}) {
    const std::size_t first_head = keys ? heads.queries : 0;
    const auto count = static_cast<unsigned>(keys ? heads.keys : heads.queries);
    const HeadNormTerms<T, N> terms{.input = data_of<T>(norm.input) + first_head * heads.width,
                                    .gradient = data_of<T>(op.gradient) + first_head * heads.width,
                                    .weight = data_of<T>(keys ? norm.key_weight : norm.query_weight),
                                    .statistics = statistics + 2 * first_head,
                                    .row_stride = norm.input.cols,
                                    .normed_heads = static_cast<unsigned>(normed_heads),
                                    .cols = static_cast<unsigned>(count * heads.width),
                                    .width = static_cast<unsigned>(heads.width)};
    launch_column_sums(
        queue, ColumnSums<N, HeadNormTerms<T, N>>{terms, rows, terms.cols, bands, {band_sums}, false});
    // Each head of each band counts as a band of its own.
    add_bands(queue, band_sums, bands * count, heads.width,
              data_of<float>(op.d_weights) + (keys ? heads.width : 0));
  }
}

void run(Queue& queue, const compute::HeadNorm& op) {
  const Tensor by_head = in_rows_of(op.input, op.heads.width);
  with_format(by_head, {op.query_weight, op.key_weight, op.output}, [&]<class T, int N>(Format<T, N>) {
    const unsigned team_size = team_size_for(op.heads.width / N);
    launch(queue.stream(), thread_for_each(by_head.rows * team_size), head_norm_kernel<T, N>, op, team_size);
  });
}

void run(Queue& queue, const compute::HeadNormBackward& op) {
  const compute::HeadNorm& norm = op.forward;
  if (norm.input.rows == 0) return;
  with_format(in_rows_of(norm.input, norm.heads.width), {norm.query_weight, norm.key_weight, op.gradient},
              [&]<class T, int N>(Format<T, N>) { launch_head_norm_backward<T, N>(queue, op); });
}

}  // namespace

void add_head_norm_ops(CudaOps& ops) {
  ops.add<compute::HeadNorm>(run);
  ops.add<compute::HeadNormBackward>(run);
}

}  // namespace troupe::gpu::kernels
