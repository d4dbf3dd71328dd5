#pragma once

// CUDA's additions to C++, and the functions of kernels/platform.cuh. Include it before kernel source.

#include <troupe/compute/tensor.hpp>

#include <bit>
#include <cmath>

#include "blocks.hpp"
#include "emulator.hpp"
#include "errors.hpp"
#include "tracing.hpp"

// NOLINTBEGIN(readability-identifier-naming): CUDA chose these names.
#undef __global__
#undef __device__
#undef __host__
#undef __launch_bounds__
#define __global__
#define __device__
#define __host__
#define __launch_bounds__(...)
#define threadIdx troupe::emulator::running.thread
#define blockIdx troupe::emulator::running.block
#define blockDim troupe::emulator::running.block_size
#define gridDim troupe::emulator::running.grid_size

namespace troupe::gpu::kernels {

inline void __syncthreads() { emulator::block_barrier(); }
inline float __expf(float x) { return std::exp(x); }
inline float __fdividef(float x, float y) { return x / y; }
inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }

inline float __shfl_xor_sync(unsigned lanes, float value, int lane_mask) {
  emulator::require(lanes == 0xFFFFFFFFU, "the emulator shuffles whole warps only");
  return emulator::shuffle_xor(value, lane_mask);
}
// NOLINTEND(readability-identifier-naming)

template <class... Parameters, class... Arguments>
void launch(cudaStream_t stream, const Grid& grid, void (*kernel)(Parameters...),
            const Arguments&... arguments) {
  if (grid.blocks == 0) return;
  check_cuda(emulator::status_of(stream), "cannot launch a kernel");
  const auto work = [grid, kernel, arguments...] {
    if (!emulator::run_grid(grid, [&] { kernel(arguments...); })) {
      emulator::controls().sticky_error = cudaErrorIllegalInstruction;
    }
    return true;
  };
  emulator::enqueue(stream, work, emulator::name_for_tracer(reinterpret_cast<const void*>(kernel)));
}

inline float* shared_floats() { return emulator::running.shared; }

inline std::uint32_t bf16_pair(float first, float second) {
  return compute::BFloat16::from(first).bits | (std::uint32_t{compute::BFloat16::from(second).bits} << 16U);
}

}  // namespace troupe::gpu::kernels
