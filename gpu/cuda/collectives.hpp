#pragma once

#include <troupe/compute/collective.hpp>
#include <troupe/gpu/cuda.hpp>

#include <chrono>
#include <memory>
#include <span>
#include <string>

#include "context.hpp"

/// What stands behind `CudaDevice::introduce`, `join` and `alone`.
namespace troupe::gpu {

[[nodiscard]] std::string introduce_to_nccl(const GpuContext& context, compute::Rank rank, const Warn& warn);

[[nodiscard]] std::unique_ptr<compute::Collective> join_nccl_group(const GpuContext& context,
                                                                   compute::Rank rank,
                                                                   std::span<const std::string> introductions,
                                                                   std::chrono::milliseconds timeout);

[[nodiscard]] std::unique_ptr<compute::Collective> make_lone_collective(compute::Device& device,
                                                                        std::chrono::milliseconds timeout);

}  // namespace troupe::gpu
