// A warp takes a row. It goes over it more than once, and all but the first time it is in the L1 cache.

#include <troupe/compute/ops/layer_norm.hpp>

#include "cuda_ops.hpp"
#include "kernels/reduce.cuh"

namespace troupe::gpu::kernels {
namespace {

template <class T, int N>
__global__ void __launch_bounds__(block_threads) layer_norm_kernel(const compute::LayerNorm op) {
  const std::size_t row = warp_in_grid();
  if (row >= op.input.rows) return;
  const auto cols = static_cast<unsigned>(op.input.cols);
  const T* input = data_of<T>(op.input) + row * cols;

  float sum = 0;
  for (unsigned col = lane() * N; !op.rms && col < cols; col += warp_size * N) {
    const Pack<N> x = load<N>(input + col);
    for (int i = 0; i < N; ++i) sum += x[i];
  }
  const float mean = across_warp(sum, Plus{}) / static_cast<float>(cols);

  float squares = 0;
  for (unsigned col = lane() * N; col < cols; col += warp_size * N) {
    const Pack<N> x = load<N>(input + col);
    for (int i = 0; i < N; ++i) squares += (x[i] - mean) * (x[i] - mean);
  }
  const float scale = 1 / sqrtf(across_warp(squares, Plus{}) / static_cast<float>(cols) + op.epsilon);

  for (unsigned col = lane() * N; col < cols; col += warp_size * N) {
    const Pack<N> weight = load<N>(data_of<T>(op.weight) + col);
    const Pack<N> bias = op.rms ? Pack<N>{} : load<N>(data_of<T>(op.bias) + col);
    Pack<N> x = load<N>(input + col);
    for (int i = 0; i < N; ++i) x[i] = (x[i] - mean) * scale * weight[i] + bias[i];
    store(data_of<T>(op.output) + row * cols + col, x);
  }
  if (lane() < 2) data_of<float>(op.statistics)[2 * row + lane()] = lane() == 0 ? mean : scale;
}

template <class T, int N>
__global__ void __launch_bounds__(block_threads)
    layer_norm_backward_kernel(const compute::LayerNormBackward op) {
  const std::size_t row = warp_in_grid();
  if (row >= op.input.rows) return;
  const auto cols = static_cast<unsigned>(op.input.cols);
  const std::size_t start = row * cols;
  const float mean = data_of<float>(op.statistics)[2 * row];
  const float scale = data_of<float>(op.statistics)[2 * row + 1];

  // The normalised input, and the gradient with respect to it.
  const auto read = [&](unsigned col, Pack<N>& normalized, Pack<N>& d_normalized) {
    const Pack<N> weight = load<N>(data_of<T>(op.weight) + col);
    normalized = load<N>(data_of<T>(op.input) + start + col);
    d_normalized = load<N>(data_of<T>(op.d_output) + start + col);
    for (int i = 0; i < N; ++i) {
      normalized[i] = (normalized[i] - mean) * scale;
      d_normalized[i] *= weight[i];
    }
  };
  Pack<N> normalized;
  Pack<N> d_normalized;

  float shift = 0;
  float projection = 0;
  for (unsigned col = lane() * N; col < cols; col += warp_size * N) {
    read(col, normalized, d_normalized);
    for (int i = 0; i < N; ++i) {
      shift += d_normalized[i];
      projection += d_normalized[i] * normalized[i];
    }
  }
  shift = op.rms ? 0 : across_warp(shift, Plus{}) / static_cast<float>(cols);
  projection = across_warp(projection, Plus{}) / static_cast<float>(cols);

  const T* d_residual = data_of<T>(op.d_residual);
  for (unsigned col = lane() * N; col < cols; col += warp_size * N) {
    Pack<N> result = d_residual ? load<N>(d_residual + start + col) : Pack<N>{};
    read(col, normalized, d_normalized);
    for (int i = 0; i < N; ++i) result[i] += scale * (d_normalized[i] - shift - projection * normalized[i]);
    store(data_of<T>(op.d_input) + start + col, result);
  }
}

/// One row's part of the gradients of the weight and, if `Count` is 2, of the bias.
template <class T, int N, int Count>
struct NormParameterTerms {
  static constexpr int count = Count;
  const T* input;
  const T* d_output;
  const float* statistics;

  __device__ void add_to(Pack<N>* sums, std::size_t row, std::size_t at) const {
    const float mean = statistics[2 * row];
    const float scale = statistics[2 * row + 1];
    const Pack<N> x = load<N>(input + at);
    const Pack<N> gradient = load<N>(d_output + at);
    for (int i = 0; i < N; ++i) sums[0][i] += gradient[i] * (x[i] - mean) * scale;
    if constexpr (Count == 2) sums[1] += gradient;
  }
};

void run(Queue& queue, const compute::LayerNorm& op) {
  with_format(op.input, {op.weight, op.bias, op.output}, [&]<class T, int N>(Format<T, N>) {
    launch(queue.stream(), warp_for_each(op.input.rows), layer_norm_kernel<T, N>, op);
  });
}

void run(Queue& queue, const compute::LayerNormBackward& op) {
  const Tensor& input = op.input;
  with_format(input, {op.weight, op.d_output, op.d_residual, op.d_input}, [&]<class T, int N>(Format<T, N>) {
    const T* x = data_of<T>(input);
    const T* d_output = data_of<T>(op.d_output);
    const float* statistics = data_of<float>(op.statistics);
    auto* d_weight = data_of<float>(op.d_weight);
    if (op.rms) {
      add_column_sums<N>(queue, NormParameterTerms<T, N, 1>{x, d_output, statistics}, input.rows, input.cols,
                         {d_weight});
    } else {
      add_column_sums<N>(queue, NormParameterTerms<T, N, 2>{x, d_output, statistics}, input.rows, input.cols,
                         {d_weight, data_of<float>(op.d_bias)});
    }
    launch(queue.stream(), warp_for_each(input.rows), layer_norm_backward_kernel<T, N>, op);
  });
}

}  // namespace

void add_layer_norm_ops(CudaOps& ops) {
  ops.add<compute::LayerNorm>(run);
  ops.add<compute::LayerNormBackward>(run);
}

}  // namespace troupe::gpu::kernels
