// A thread takes one pack of gates, and the ups that go with it.

#include "kernels.hpp"
#include "packs.cuh"

namespace troupe::gpu::kernels {
namespace {

__device__ inline float logistic(float x) { return __fdividef(1, 1 + __expf(-x)); }

template <class T, int N>
__global__ void __launch_bounds__(block_threads) swiglu_kernel(const compute::SwiGlu kernel) {
  const std::size_t cols = kernel.output.cols;
  const std::size_t at = thread_in_grid() * N;
  if (at >= kernel.output.rows * cols) return;
  const T* gates = data_of<T>(kernel.input) + at + at / cols * cols;
  const Pack<N> gate = load<N>(gates);
  Pack<N> up = load<N>(gates + cols);
  for (int i = 0; i < N; ++i) up[i] *= gate[i] * logistic(gate[i]);
  store(data_of<T>(kernel.output) + at, up);
}

template <class T, int N>
__global__ void __launch_bounds__(block_threads)
    swiglu_backward_kernel(const compute::SwiGluBackward kernel) {
  const std::size_t cols = kernel.d_output.cols;
  const std::size_t at = thread_in_grid() * N;
  if (at >= kernel.d_output.rows * cols) return;
  const std::size_t gates = at + at / cols * cols;
  const Pack<N> gate = load<N>(data_of<T>(kernel.input) + gates);
  Pack<N> d_gate = load<N>(data_of<T>(kernel.input) + gates + cols);
  Pack<N> d_up = load<N>(data_of<T>(kernel.d_output) + at);
  for (int i = 0; i < N; ++i) {
    const float open = logistic(gate[i]);
    d_gate[i] *= d_up[i] * open * (1 + gate[i] * (1 - open));
    d_up[i] *= gate[i] * open;
  }
  store(data_of<T>(kernel.d_input) + gates, d_gate);
  store(data_of<T>(kernel.d_input) + gates + cols, d_up);
}

}  // namespace

void run(Queue& queue, const compute::SwiGlu& kernel) {
  with_format(kernel.output, {kernel.input}, [&]<class T, int N>(Format<T, N>) {
    launch(queue.stream(), thread_for_each(kernel.output.size() / N), swiglu_kernel<T, N>, kernel);
  });
}

void run(Queue& queue, const compute::SwiGluBackward& kernel) {
  with_format(kernel.d_output, {kernel.input, kernel.d_input}, [&]<class T, int N>(Format<T, N>) {
    launch(queue.stream(), thread_for_each(kernel.d_output.size() / N), swiglu_backward_kernel<T, N>, kernel);
  });
}

}  // namespace troupe::gpu::kernels
