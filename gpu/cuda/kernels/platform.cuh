#pragma once

// All that the kernels need which is not plain C++. Only nvcc compiles it. The tests' emulator defines
// the same three functions, and so runs the same kernels on a CPU.

#include <cstddef>
#include <cstdint>

namespace troupe::gpu::kernels {

struct Grid {
  std::size_t blocks;
  unsigned threads;  ///< In each block; a multiple of 32.
  std::size_t shared_floats = 0;
};

}  // namespace troupe::gpu::kernels

#ifdef __CUDACC__

#include <cuda_bf16.h>

#include "errors.hpp"

namespace troupe::gpu::kernels {

template <class... Parameters, class... Arguments>
void launch(cudaStream_t stream, const Grid& grid, void (*kernel)(Parameters...),
            const Arguments&... arguments) {
  if (grid.blocks == 0) return;
  cudaLaunchConfig_t config{};
  config.gridDim = dim3{static_cast<unsigned>(grid.blocks)};
  config.blockDim = dim3{grid.threads};
  config.dynamicSmemBytes = grid.shared_floats * sizeof(float);
  config.stream = stream;
  check_cuda(cudaLaunchKernelEx(&config, kernel, arguments...), "cannot launch a kernel");
}

/// The block's `Grid::shared_floats`, uninitialised.
__device__ inline float* shared_floats() {
  extern __shared__ float block_memory[];
  return block_memory;
}

/// The bits of two neighbouring bf16 values, rounded to nearest.
__device__ inline std::uint32_t bf16_pair(float first, float second) {
  const __nv_bfloat162_raw pair = __floats2bfloat162_rn(first, second);
  return pair.x | (std::uint32_t{pair.y} << 16U);
}

}  // namespace troupe::gpu::kernels

#endif
