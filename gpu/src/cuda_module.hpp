#pragma once

#include <troupe/gpu/cuda.hpp>

namespace troupe::gpu {

/// All that the CUDA module exports, through a C function `troupe_cuda_module`.
struct CudaModule {
  const char* troupe_version;  ///< First in every release, since the rest may change.
  CudaBuild (*describe)();
  std::unique_ptr<CudaDevice> (*open)(const GpuInfo& gpu, Warn warn);
};

}  // namespace troupe::gpu
