// SwiGLU and GELU.

#include <troupe/compute/ops/activations.hpp>

#include "cuda_ops.hpp"
#include "kernels/elementwise.cuh"
#include "kernels/kernels.hpp"

namespace troupe::gpu::kernels {
namespace {

__device__ inline float sigmoid(float x) { return __fdividef(1, 1 + __expf(-x)); }

/// A thread takes one pack of gates, and the ups that go with it.
template <class T, int N>
__global__ void __launch_bounds__(block_threads) swiglu_kernel(const compute::SwiGlu op) {
  const std::size_t cols = op.output.cols;
  const std::size_t at = thread_in_grid() * N;
  if (at >= op.output.rows * cols) return;
  const T* gates = data_of<T>(op.input) + at + at / cols * cols;
  const Pack<N> gate = load<N>(gates);
  Pack<N> up = load<N>(gates + cols);
  for (int i = 0; i < N; ++i) up[i] *= gate[i] * sigmoid(gate[i]);
  store(data_of<T>(op.output) + at, up);
}

template <class T, int N>
__global__ void __launch_bounds__(block_threads) swiglu_backward_kernel(const compute::SwiGluBackward op) {
  const std::size_t cols = op.d_output.cols;
  const std::size_t at = thread_in_grid() * N;
  if (at >= op.d_output.rows * cols) return;
  const std::size_t gates = at + at / cols * cols;
  const Pack<N> gate = load<N>(data_of<T>(op.input) + gates);
  Pack<N> d_gate = load<N>(data_of<T>(op.input) + gates + cols);
  Pack<N> d_up = load<N>(data_of<T>(op.d_output) + at);
  for (int i = 0; i < N; ++i) {
    const float sigmoid_gate = sigmoid(gate[i]);
    d_gate[i] *= d_up[i] * sigmoid_gate * (1 + gate[i] * (1 - sigmoid_gate));
    d_up[i] *= gate[i] * sigmoid_gate;
  }
  store(data_of<T>(op.d_input) + gates, d_gate);
  store(data_of<T>(op.d_input) + gates + cols, d_up);
}

// GELU's tanh form is x * gate(x), where gate(x) = (1 + tanh(u)) / 2 = 1 / (1 + exp(-2u)) and
// 2u = gate_linear * x + gate_cubic * x^3. The second form costs one fast exponential.
constexpr float gate_linear = 1.5957691216F;
constexpr float gate_cubic = gate_linear * 0.044715F;

__device__ inline float gelu_gate(float x) {
  return __fdividef(1, 1 + __expf(-x * (gate_linear + gate_cubic * x * x)));
}

template <class T>
struct GeluElements {
  const T* input;
  T* output;

  template <int N>
  __device__ void apply(std::size_t at) const {
    Pack<N> x = load<N>(input + at);
    for (int i = 0; i < N; ++i) x[i] *= gelu_gate(x[i]);
    store(output + at, x);
  }
};

template <class T>
struct GeluBackwardElements {
  const T* input;
  T* gradient;

  template <int N>
  __device__ void apply(std::size_t at) const {
    const Pack<N> x = load<N>(input + at);
    Pack<N> result = load<N>(gradient + at);
    for (int i = 0; i < N; ++i) {
      const float gate = gelu_gate(x[i]);
      result[i] *= gate + x[i] * gate * (1 - gate) * (gate_linear + 3 * gate_cubic * x[i] * x[i]);
    }
    store(gradient + at, result);
  }
};

void run(Queue& queue, const compute::SwiGlu& op) {
  with_format(op.output, {op.input}, [&]<class T, int N>(Format<T, N>) {
    launch(queue.stream(), thread_for_each(op.output.size() / N), swiglu_kernel<T, N>, op);
  });
}

void run(Queue& queue, const compute::SwiGluBackward& op) {
  with_format(op.d_output, {op.input, op.d_input}, [&]<class T, int N>(Format<T, N>) {
    launch(queue.stream(), thread_for_each(op.d_output.size() / N), swiglu_backward_kernel<T, N>, op);
  });
}

void run(Queue& queue, const compute::Gelu& op) { gelu(queue, op.input, op.output); }

void run(Queue& queue, const compute::GeluBackward& op) { gelu_backward(queue, op.input, op.gradient); }

}  // namespace

void gelu(Queue& queue, const Tensor& input, const Tensor& output) {
  with_type(input.type, [&]<class T>(T) {
    for_each_element<16 / sizeof(T)>(queue, {input, output},
                                     GeluElements<T>{data_of<T>(input), data_of<T>(output)});
  });
}

void gelu_backward(Queue& queue, const Tensor& input, const Tensor& gradient) {
  with_type(input.type, [&]<class T>(T) {
    for_each_element<16 / sizeof(T)>(queue, {input, gradient},
                                     GeluBackwardElements<T>{data_of<T>(input), data_of<T>(gradient)});
  });
}

void add_activations_ops(CudaOps& ops) {
  ops.add<compute::SwiGlu>(run);
  ops.add<compute::SwiGluBackward>(run);
  ops.add<compute::Gelu>(run);
  ops.add<compute::GeluBackward>(run);
}

}  // namespace troupe::gpu::kernels
