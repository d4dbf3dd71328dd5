// examples/gpu_pipeline.cu, with its kernels on the emulator.

#include <troupe/gpu/device_array.hpp>
#include <troupe/troupe.hpp>

#include "gpu/emulator/cuda_language.hpp"

// These are also the names of two fields of a launch.
#undef blockDim
#undef gridDim

template <class Kernel, class... Arguments>
// NOLINTNEXTLINE(*-identifier-naming)
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, Kernel kernel, Arguments... arguments) {
  troupe::gpu::kernels::launch(config->stream, {config->gridDim.x, config->blockDim.x}, kernel, arguments...);
  return cudaSuccess;
}

#include "../../examples/gpu_pipeline.cu"
