#pragma once

// A kernel moves elements in packs: 16 bytes at once where shapes and addresses allow, else one element.
// In registers a pack is always floats.

#include <troupe/compute/tensor.hpp>

#include <cstddef>
#include <cstdint>
#include <initializer_list>

#include "platform.cuh"

namespace troupe::gpu::kernels {

using compute::BFloat16;
using compute::Tensor;

inline constexpr unsigned warp_size = 32;
inline constexpr unsigned block_threads = 256;
inline constexpr unsigned block_warps = block_threads / warp_size;

[[nodiscard]] constexpr std::size_t divide_up(std::size_t value, std::size_t by) {
  return (value + by - 1) / by;
}

[[nodiscard]] constexpr Grid thread_for_each(std::size_t count) {
  return {divide_up(count, block_threads), block_threads};
}
[[nodiscard]] constexpr Grid warp_for_each(std::size_t count) {
  return {divide_up(count, block_warps), block_threads};
}

__device__ inline std::size_t thread_in_grid() { return std::size_t{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ inline std::size_t warp_in_grid() { return thread_in_grid() / warp_size; }
__device__ inline unsigned warp_in_block() { return threadIdx.x / warp_size; }
__device__ inline unsigned lane() { return threadIdx.x % warp_size; }

template <int N>
struct Pack {
  float values[N];

  __device__ float& operator[](int i) { return values[i]; }
  __device__ float operator[](int i) const { return values[i]; }

  __device__ Pack& operator+=(const Pack& other) {
    for (int i = 0; i < N; ++i) values[i] += other[i];
    return *this;
  }
};

template <int N>
__device__ float dot_of(const Pack<N>& a, const Pack<N>& b) {
  float sum = 0;
  for (int i = 0; i < N; ++i) sum += a[i] * b[i];
  return sum;
}

template <int N>
__device__ Pack<N> load(const float* from) {
  Pack<N> pack;
  if constexpr (N == 1) {
    pack[0] = *from;
  } else {
    for (int i = 0; i < N; i += 4) {
      const float4 four = *reinterpret_cast<const float4*>(from + i);
      pack[i] = four.x;
      pack[i + 1] = four.y;
      pack[i + 2] = four.z;
      pack[i + 3] = four.w;
    }
  }
  return pack;
}

template <int N>
__device__ void store(float* to, const Pack<N>& pack) {
  if constexpr (N == 1) {
    *to = pack[0];
  } else {
    for (int i = 0; i < N; i += 4) {
      *reinterpret_cast<float4*>(to + i) = float4{pack[i], pack[i + 1], pack[i + 2], pack[i + 3]};
    }
  }
}

__device__ inline float first_of(std::uint32_t pair) { return __uint_as_float(pair << 16U); }
__device__ inline float second_of(std::uint32_t pair) { return __uint_as_float(pair & 0xFFFF0000U); }

template <int N>
__device__ Pack<N> load(const BFloat16* from) {
  if constexpr (N == 1) {
    return {{first_of(from->bits)}};
  } else if constexpr (N == 4) {
    const uint2 pairs = *reinterpret_cast<const uint2*>(from);
    return {{first_of(pairs.x), second_of(pairs.x), first_of(pairs.y), second_of(pairs.y)}};
  } else {
    const uint4 pairs = *reinterpret_cast<const uint4*>(from);
    return {{first_of(pairs.x), second_of(pairs.x), first_of(pairs.y), second_of(pairs.y), first_of(pairs.z),
             second_of(pairs.z), first_of(pairs.w), second_of(pairs.w)}};
  }
}

template <int N>
__device__ void store(BFloat16* to, const Pack<N>& pack) {
  if constexpr (N == 1) {
    to->bits = static_cast<std::uint16_t>(bf16_pair(pack[0], 0));
  } else if constexpr (N == 4) {
    *reinterpret_cast<uint2*>(to) = uint2{bf16_pair(pack[0], pack[1]), bf16_pair(pack[2], pack[3])};
  } else {
    *reinterpret_cast<uint4*>(to) = uint4{bf16_pair(pack[0], pack[1]), bf16_pair(pack[2], pack[3]),
                                          bf16_pair(pack[4], pack[5]), bf16_pair(pack[6], pack[7])};
  }
}

template <class T>
[[nodiscard]] __host__ __device__ T* data_of(const Tensor& tensor) {
  return static_cast<T*>(tensor.data);
}

/// Whether every tensor starts where a whole pack may. One that is left out does.
[[nodiscard]] inline bool all_aligned(std::initializer_list<Tensor> tensors) {
  std::uintptr_t addresses = 0;
  for (const Tensor& tensor : tensors) addresses |= reinterpret_cast<std::uintptr_t>(tensor.data);
  return addresses % 16 == 0;
}

/// Calls `body(T{})` with the C++ type of a working type.
template <class Body>
void with_type(compute::DType type, Body body) {
  if (type == compute::DType::BF16) {
    body(BFloat16{});
  } else {
    body(float{});
  }
}

/// A tensor as a matrix with rows of `cols`, such as one for each head, to choose a format by.
[[nodiscard]] inline Tensor in_rows_of(const Tensor& tensor, std::size_t cols) {
  return {tensor.data, tensor.type, tensor.size() / cols, cols};
}

template <class T, int N>
struct Format {};

/// Calls `body(Format<T, N>{})` with the element type of `matrix`, and the widest pack that its rows and
/// the other tensors allow.
template <class Body>
void with_format(const Tensor& matrix, std::initializer_list<Tensor> others, Body body) {
  with_type(matrix.type, [&]<class T>(T) {
    constexpr int widest = 16 / sizeof(T);
    if (matrix.cols % widest == 0 && all_aligned({matrix}) && all_aligned(others)) {
      body(Format<T, widest>{});
    } else {
      body(Format<T, 1>{});
    }
  });
}

}  // namespace troupe::gpu::kernels
