#pragma once

#include <troupe/gpu/cuda.hpp>

#include <memory>

namespace troupe::gpu {

[[nodiscard]] std::unique_ptr<CudaDevice> make_cuda_device(const GpuInfo& gpu, Warn warn);

}  // namespace troupe::gpu
