#pragma once

// For kernels in which each output element depends on one element of each input.

#include <troupe/compute/rounding.hpp>

#include <type_traits>

#include "packs.cuh"
#include "queue.hpp"

namespace troupe::gpu::kernels {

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

/// The pack in which the widest of the types fills 16 bytes.
template <class... Types>
inline constexpr int widest_pack = (std::is_same_v<Types, BFloat16> && ...) ? 8 : 4;

/// Stores a pack at `tensor + at`. A bf16 tensor is rounded stochastically.
template <class T, int N>
__device__ void store_with_noise(T* tensor, std::size_t at, Pack<N> pack,
                                 const compute::RoundingNoise& noise) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    for (int i = 0; i < N; ++i) pack[i] = noise.round(pack[i], at + i).value();
  }
  store(tensor + at, pack);
}

}  // namespace troupe::gpu::kernels
