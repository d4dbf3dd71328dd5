// Clearing, converting, adding and copying.

#include <troupe/compute/ops/elementwise.hpp>

#include "cuda_ops.hpp"
#include "kernels/elementwise.cuh"
#include "kernels/kernels.hpp"

namespace troupe::gpu::kernels {
namespace {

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
__global__ void __launch_bounds__(block_threads) copy_columns_kernel(const compute::CopyColumns op) {
  const std::size_t row = thread_in_grid() / op.count;
  const std::size_t col = thread_in_grid() % op.count;
  if (row >= op.input.rows) return;
  data_of<T>(op.output)[row * op.output.cols + op.first_output + col] =
      data_of<T>(op.input)[row * op.input.cols + op.first_input + col];
}

template <class Input, class Total>
struct AccumulateElements {
  const Input* input;
  Total* total;
  bool is_stochastic;
  compute::RoundingNoise noise;

  template <int N>
  __device__ void apply(std::size_t at) const {
    Pack<N> sum = load<N>(total + at);
    sum += load<N>(input + at);
    if (is_stochastic) {
      store_with_noise(total, at, sum, noise);
    } else {
      store(total + at, sum);
    }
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

void run(Queue& queue, const compute::Zero& op) { queue.clear(op.target); }

void run(Queue& queue, const compute::Convert& op) {
  with_type(op.input.type, [&]<class From>(From) {
    with_type(op.output.type, [&]<class To>(To) {
      for_each_element<4>(queue, {op.input, op.output},
                          ConvertElements<From, To>{data_of<From>(op.input), data_of<To>(op.output)});
    });
  });
}

void run(Queue& queue, const compute::CopyColumns& op) {
  with_type(op.input.type, [&]<class T>(T) {
    launch(queue.stream(), thread_for_each(op.input.rows * op.count), copy_columns_kernel<T>, op);
  });
}

void run(Queue& queue, const compute::Accumulate& op) {
  with_type(op.input.type, [&]<class Input>(Input) {
    with_type(op.total.type, [&]<class Total>(Total) {
      const AccumulateElements<Input, Total> sum{data_of<Input>(op.input), data_of<Total>(op.total),
                                                 op.noise.has_value(),
                                                 op.noise.value_or(compute::RoundingNoise{})};
      for_each_element<widest_pack<Input, Total>>(queue, {op.input, op.total}, sum);
    });
  });
}

void run(Queue& queue, const compute::Add& op) { run(queue, compute::Accumulate{op.input, op.total}); }

}  // namespace

void add_bias(Queue& queue, const Tensor& bias, const Tensor& output) {
  with_type(output.type, [&]<class T>(T) {
    for_each_element<1>(queue, {output}, AddBias<T>{data_of<T>(bias), data_of<T>(output), output.cols});
  });
}

void add_elementwise_ops(CudaOps& ops) {
  ops.add<compute::Zero>(run, "clearing memory");
  ops.add<compute::Convert>(run);
  ops.add<compute::Add>(run);
  ops.add<compute::Accumulate>(run);
  ops.add<compute::CopyColumns>(run);
}

}  // namespace troupe::gpu::kernels
