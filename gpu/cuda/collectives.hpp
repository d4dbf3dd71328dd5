#pragma once

#include <troupe/compute/collective.hpp>
#include <troupe/gpu/cuda.hpp>

#include <chrono>
#include <memory>
#include <span>
#include <string>

#include "context.hpp"
#include "nccl/device_groups.hpp"

/// What stands behind `CudaDevice::introduce`, `join` and `alone`.
namespace troupe::gpu {

/// Sets environment variables, so it must come before NCCL starts threads that read them.
void choose_nccl_settings(const Warn& warn);

[[nodiscard]] std::string introduce_to_nccl(const GpuContext& context, compute::Rank rank);

[[nodiscard]] std::unique_ptr<compute::Collective> join_nccl_group(const GpuContext& context,
                                                                   std::shared_ptr<DeviceGroups> groups,
                                                                   compute::Rank rank,
                                                                   std::span<const std::string> introductions,
                                                                   std::chrono::milliseconds timeout);

[[nodiscard]] std::unique_ptr<compute::Collective> make_single_rank_collective(
    compute::Device& device, std::shared_ptr<DeviceGroups> groups, std::chrono::milliseconds timeout);

}  // namespace troupe::gpu
