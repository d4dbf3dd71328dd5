// Kernels in which each output element depends on one element of each input.

#include <cmath>

#include "kernels.hpp"
#include "packs.cuh"

namespace troupe::gpu::kernels {
namespace {

/// A thread applies the operation to one pack. The last takes what is left one by one.
template <int N, class Operation>
__global__ void __launch_bounds__(block_threads)
    elementwise_kernel(const Operation operation, std::size_t size) {
  const std::size_t first = thread_in_grid() * N;
  if (first + N <= size) {
    operation.template apply<N>(first);
  } else {
    for (std::size_t at = first; at < size; ++at) operation.template apply<1>(at);
  }
}

/// The operation works on these tensors, of which the first gives the size.
template <int Widest, class Operation>
void for_each_element(Queue& queue, std::initializer_list<Tensor> tensors, const Operation& operation) {
  const std::size_t size = tensors.begin()->size();
  if (all_aligned(tensors)) {
    launch(queue.stream(), thread_for_each(divide_up(size, Widest)), elementwise_kernel<Widest, Operation>,
           operation, size);
  } else {
    launch(queue.stream(), thread_for_each(size), elementwise_kernel<1, Operation>, operation, size);
  }
}

template <class From, class To>
struct ConvertElements {
  const From* input;
  To* output;

  template <int N>
  __device__ void apply(std::size_t at) const {
    store(output + at, load<N>(input + at));
  }
};

template <class T>
__global__ void __launch_bounds__(block_threads) copy_columns_kernel(const compute::CopyColumns kernel) {
  const std::size_t row = thread_in_grid() / kernel.count;
  const std::size_t col = thread_in_grid() % kernel.count;
  if (row >= kernel.input.rows) return;
  data_of<T>(kernel.output)[row * kernel.output.cols + kernel.first_output + col] =
      data_of<T>(kernel.input)[row * kernel.input.cols + kernel.first_input + col];
}

struct AddElements {
  const float* input;
  float* total;

  template <int N>
  __device__ void apply(std::size_t at) const {
    Pack<N> sum = load<N>(total + at);
    sum += load<N>(input + at);
    store(total + at, sum);
  }
};

template <class T>
struct AddBias {
  const T* bias;
  T* output;
  std::size_t cols;

  template <int N>
  __device__ void apply(std::size_t at) const {
    static_assert(N == 1, "a pack could span two rows");
    Pack<1> sum = load<1>(output + at);
    sum += load<1>(bias + at % cols);
    store(output + at, sum);
  }
};

// GELU's tanh form is x * gate(x), where gate(x) = (1 + tanh(u)) / 2 = 1 / (1 + exp(-2u)) and
// 2u = gate_linear * x + gate_cubic * x^3. The second form costs one fast exponential.
constexpr float gate_linear = 1.5957691216F;
constexpr float gate_cubic = gate_linear * 0.044715F;

__device__ inline float gelu_gate(float x) {
  return __fdividef(1, 1 + __expf(-x * (gate_linear + gate_cubic * x * x)));
}

template <class T>
struct Gelu {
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
struct GeluBackward {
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

/// The host works out, in double, everything that is the same for all elements.
struct AdamWUpdate {
  float* weights;
  const float* gradients;
  float* first_moment;
  float* second_moment;
  BFloat16* rounded;
  const float* squared_norm;
  float clip_norm;
  float first_rate;   ///< 1 - beta1
  float second_rate;  ///< 1 - beta2
  float second_correction;
  float epsilon;
  float step_size;
  float kept_by_decay;

  template <int N>
  __device__ void apply(std::size_t at) const {
    const float norm = sqrtf(*squared_norm);
    if (!(norm < INFINITY)) return;
    const float clip = fminf(1, clip_norm / (norm + 1e-6F));

    const Pack<N> gradient = load<N>(gradients + at);
    Pack<N> weight = load<N>(weights + at);
    Pack<N> first = load<N>(first_moment + at);
    Pack<N> second = load<N>(second_moment + at);
    for (int i = 0; i < N; ++i) {
      const float clipped = gradient[i] * clip;
      first[i] += first_rate * (clipped - first[i]);
      second[i] += second_rate * (clipped * clipped - second[i]);
      weight[i] =
          weight[i] * kept_by_decay - step_size * first[i] / (sqrtf(second[i]) * second_correction + epsilon);
    }
    store(weights + at, weight);
    store(first_moment + at, first);
    store(second_moment + at, second);
    if (rounded) store(rounded + at, weight);
  }
};

}  // namespace

void run(Queue& queue, const compute::Convert& kernel) {
  with_type(kernel.input.type, [&]<class From>(From) {
    with_type(kernel.output.type, [&]<class To>(To) {
      for_each_element<4>(queue, {kernel.input, kernel.output},
                          ConvertElements<From, To>{data_of<From>(kernel.input), data_of<To>(kernel.output)});
    });
  });
}

void run(Queue& queue, const compute::CopyColumns& kernel) {
  with_type(kernel.input.type, [&]<class T>(T) {
    launch(queue.stream(), thread_for_each(kernel.input.rows * kernel.count), copy_columns_kernel<T>, kernel);
  });
}

void run(Queue& queue, const compute::Add& kernel) {
  for_each_element<4>(queue, {kernel.input, kernel.total},
                      AddElements{data_of<float>(kernel.input), data_of<float>(kernel.total)});
}

void run(Queue& queue, const compute::AdamW& kernel) {
  const auto step = static_cast<double>(kernel.step);
  const AdamWUpdate update{
      .weights = data_of<float>(kernel.weights),
      .gradients = data_of<float>(kernel.gradients),
      .first_moment = data_of<float>(kernel.first_moment),
      .second_moment = data_of<float>(kernel.second_moment),
      .rounded = data_of<BFloat16>(kernel.rounded),
      .squared_norm = data_of<float>(kernel.squared_norm),
      .clip_norm = static_cast<float>(kernel.clip_norm),
      .first_rate = static_cast<float>(1 - kernel.beta1),
      .second_rate = static_cast<float>(1 - kernel.beta2),
      .second_correction = static_cast<float>(1 / std::sqrt(1 - std::pow(kernel.beta2, step))),
      .epsilon = static_cast<float>(kernel.epsilon),
      .step_size = static_cast<float>(kernel.learning_rate / (1 - std::pow(kernel.beta1, step))),
      .kept_by_decay = static_cast<float>(1 - kernel.learning_rate * kernel.weight_decay)};
  for_each_element<4>(
      queue, {kernel.weights, kernel.gradients, kernel.first_moment, kernel.second_moment, kernel.rounded},
      update);
}

void gelu(Queue& queue, const Tensor& input, const Tensor& output) {
  with_type(input.type, [&]<class T>(T) {
    for_each_element<16 / sizeof(T)>(queue, {input, output}, Gelu<T>{data_of<T>(input), data_of<T>(output)});
  });
}

void gelu_backward(Queue& queue, const Tensor& input, const Tensor& gradient) {
  with_type(input.type, [&]<class T>(T) {
    for_each_element<16 / sizeof(T)>(queue, {input, gradient},
                                     GeluBackward<T>{data_of<T>(input), data_of<T>(gradient)});
  });
}

void add_bias(Queue& queue, const Tensor& bias, const Tensor& output) {
  with_type(output.type, [&]<class T>(T) {
    for_each_element<1>(queue, {output}, AddBias<T>{data_of<T>(bias), data_of<T>(output), output.cols});
  });
}

}  // namespace troupe::gpu::kernels
