// The module's entry points.

#include "../src/cuda_module.hpp"
#include "array_backend.hpp"
#include "device.hpp"
#include "errors.hpp"
#include "libraries.hpp"

namespace troupe::gpu {
namespace {

/// From CMake's numbers, such as 90.
std::vector<Version> capabilities_of(std::initializer_list<int> architectures) {
  std::vector<Version> capabilities;
  for (const int architecture : architectures) capabilities.push_back({architecture / 10, architecture % 10});
  return capabilities;
}

CudaBuild describe_build() {
  const Version toolkit = Version::of_cuda(CUDART_VERSION);
  int runtime_code = 0;
  check_cuda(cudaRuntimeGetVersion(&runtime_code), "cannot read the CUDA runtime's version");
  const LibraryUse runtime{"CUDA runtime", toolkit, Version::of_cuda(runtime_code), "part of the module"};
  return {.toolkit = toolkit,
          .machine_code = capabilities_of({TROUPE_CUDA_MACHINE_CODE}),
          .ptx = capabilities_of({TROUPE_CUDA_PTX}),
          .libraries = {runtime, describe_cublas(), describe_cudnn(), describe_nccl()}};
}

}  // namespace
}  // namespace troupe::gpu

extern "C" const troupe::gpu::CudaModule* troupe_cuda_module() {
  static constexpr troupe::gpu::CudaModule entry{troupe::gpu::module_interface_version,
                                                 troupe::gpu::describe_build, troupe::gpu::make_cuda_device};
  return &entry;
}

extern "C" unsigned troupe_cuda_device_revision() { return troupe::gpu::device_revision; }

extern "C" const troupe::gpu::CudaArrays* troupe_cuda_arrays() {
  static constexpr troupe::gpu::CudaArrays entry{troupe::gpu::make_array_backend};
  return &entry;
}
