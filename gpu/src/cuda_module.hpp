#pragma once

#include <troupe/gpu/cuda.hpp>
#include <troupe/runtime/detail/device_backend.hpp>

namespace troupe::gpu {

/// The oldest release whose programs can use this module. A program refuses a module that names another, so
/// this rises only when `CudaModule` or its devices change in a way that breaks those programs.
inline constexpr const char* module_interface_version = "0.1.0";

/// What the CUDA module exports through a C function `troupe_cuda_module`.
struct CudaModule {
  const char* interface_version;  ///< First in every release, since the rest may change.
  CudaBuild (*describe)();
  std::unique_ptr<CudaDevice> (*open)(const GpuInfo& gpu, Warn warn);
};

/// What it exports through `troupe_cuda_device_revision`. A module makes the devices that a program then
/// uses, so the number rises when programs come to need more of them. A module also serves programs of
/// earlier revisions.
///
/// 0: The module lacks the function. `compute::Device` has no data.
/// 1: `compute::Device` holds a table of ops.
inline constexpr unsigned device_revision = 1;

/// What it exports through `troupe_cuda_arrays`, which a module of an earlier release lacks.
struct CudaArrays {
  std::unique_ptr<detail::DeviceBackend> (*open)(const GpuInfo& gpu);
};

}  // namespace troupe::gpu
