// A warp takes a row. It goes over it more than once, and all but the first time it is in the L1 cache.

#include <troupe/compute/ops/layer_norm.hpp>

#include "cuda_ops.hpp"
#include "kernels/reduce.cuh"

namespace troupe::gpu::kernels {
namespace {

template <class T, int N>
__global__ void __launch_bounds__(block_threads) layer_norm_kernel(const compute::LayerNorm kernel) {
  const std::size_t row = warp_in_grid();
  if (row >= kernel.input.rows) return;
  const auto cols = static_cast<unsigned>(kernel.input.cols);
  const T* input = data_of<T>(kernel.input) + row * cols;

  float sum = 0;
  for (unsigned col = lane() * N; !kernel.rms && col < cols; col += warp_size * N) {
    const Pack<N> x = load<N>(input + col);
    for (int i = 0; i < N; ++i) sum += x[i];
  }
  const float mean = across_warp(sum, Plus{}) / static_cast<float>(cols);

  float squares = 0;
  for (unsigned col = lane() * N; col < cols; col += warp_size * N) {
    const Pack<N> x = load<N>(input + col);
    for (int i = 0; i < N; ++i) squares += (x[i] - mean) * (x[i] - mean);
  }
  const float scale = 1 / sqrtf(across_warp(squares, Plus{}) / static_cast<float>(cols) + kernel.epsilon);

  for (unsigned col = lane() * N; col < cols; col += warp_size * N) {
    const Pack<N> weight = load<N>(data_of<T>(kernel.weight) + col);
    const Pack<N> bias = kernel.rms ? Pack<N>{} : load<N>(data_of<T>(kernel.bias) + col);
    Pack<N> x = load<N>(input + col);
    for (int i = 0; i < N; ++i) x[i] = (x[i] - mean) * scale * weight[i] + bias[i];
    store(data_of<T>(kernel.output) + row * cols + col, x);
  }
  if (lane() < 2) data_of<float>(kernel.statistics)[2 * row + lane()] = lane() == 0 ? mean : scale;
}

template <class T, int N>
__global__ void __launch_bounds__(block_threads)
    layer_norm_backward_kernel(const compute::LayerNormBackward kernel) {
  const std::size_t row = warp_in_grid();
  if (row >= kernel.input.rows) return;
  const auto cols = static_cast<unsigned>(kernel.input.cols);
  const std::size_t start = row * cols;
  const float mean = data_of<float>(kernel.statistics)[2 * row];
  const float scale = data_of<float>(kernel.statistics)[2 * row + 1];

  // The normalised input, and the gradient with respect to it.
  const auto read = [&](unsigned col, Pack<N>& normal, Pack<N>& d_normal) {
    const Pack<N> weight = load<N>(data_of<T>(kernel.weight) + col);
    normal = load<N>(data_of<T>(kernel.input) + start + col);
    d_normal = load<N>(data_of<T>(kernel.d_output) + start + col);
    for (int i = 0; i < N; ++i) {
      normal[i] = (normal[i] - mean) * scale;
      d_normal[i] *= weight[i];
    }
  };
  Pack<N> normal;
  Pack<N> d_normal;

  float shift = 0;
  float projection = 0;
  for (unsigned col = lane() * N; col < cols; col += warp_size * N) {
    read(col, normal, d_normal);
    for (int i = 0; i < N; ++i) {
      shift += d_normal[i];
      projection += d_normal[i] * normal[i];
    }
  }
  shift = kernel.rms ? 0 : across_warp(shift, Plus{}) / static_cast<float>(cols);
  projection = across_warp(projection, Plus{}) / static_cast<float>(cols);

  const T* d_residual = data_of<T>(kernel.d_residual);
  for (unsigned col = lane() * N; col < cols; col += warp_size * N) {
    Pack<N> result = d_residual ? load<N>(d_residual + start + col) : Pack<N>{};
    read(col, normal, d_normal);
    for (int i = 0; i < N; ++i) result[i] += scale * (d_normal[i] - shift - projection * normal[i]);
    store(data_of<T>(kernel.d_input) + start + col, result);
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

void run(Queue& queue, const compute::LayerNorm& kernel) {
  with_format(kernel.input, {kernel.weight, kernel.bias, kernel.output}, [&]<class T, int N>(Format<T, N>) {
    launch(queue.stream(), warp_for_each(kernel.input.rows), layer_norm_kernel<T, N>, kernel);
  });
}

void run(Queue& queue, const compute::LayerNormBackward& kernel) {
  const Tensor& input = kernel.input;
  with_format(input, {kernel.weight, kernel.d_output, kernel.d_residual, kernel.d_input},
              [&]<class T, int N>(Format<T, N>) {
                const T* x = data_of<T>(input);
                const T* d_output = data_of<T>(kernel.d_output);
                const float* statistics = data_of<float>(kernel.statistics);
                auto* d_weight = data_of<float>(kernel.d_weight);
                if (kernel.rms) {
                  add_column_sums<N>(queue, NormParameterTerms<T, N, 1>{x, d_output, statistics}, input.rows,
                                     input.cols, {d_weight});
                } else {
                  add_column_sums<N>(queue, NormParameterTerms<T, N, 2>{x, d_output, statistics}, input.rows,
                                     input.cols, {d_weight, data_of<float>(kernel.d_bias)});
                }
                launch(queue.stream(), warp_for_each(input.rows), layer_norm_backward_kernel<T, N>, kernel);
              });
}

}  // namespace

void add_layer_norm_ops(CudaOps& ops) {
  ops.add<compute::LayerNorm>(run);
  ops.add<compute::LayerNormBackward>(run);
}

}  // namespace troupe::gpu::kernels
