#pragma once

#include <troupe/gpu/cuda.hpp>
#include <troupe/runtime/detail/device_backend.hpp>

namespace troupe::gpu {

/// What the CUDA module exports through a C function `troupe_cuda_module`.
struct CudaModule {
  const char* troupe_version;  ///< First in every release, since the rest may change.
  CudaBuild (*describe)();
  std::unique_ptr<CudaDevice> (*open)(const GpuInfo& gpu, Warn warn);
};

/// What it exports through `troupe_cuda_arrays`, which a module of an earlier release lacks.
struct CudaArrays {
  std::unique_ptr<detail::DeviceBackend> (*open)(const GpuInfo& gpu);
};

}  // namespace troupe::gpu
