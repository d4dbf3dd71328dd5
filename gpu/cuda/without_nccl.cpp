// Takes the place of the files that call NCCL in a build that lacks it.

#include <troupe/runtime/error.hpp>

#include "collectives.hpp"
#include "libraries.hpp"

namespace troupe::gpu {
namespace {

constexpr const char* needs_nccl = "several GPUs need NCCL, and Troupe was built without it";

}  // namespace

LibraryUse describe_nccl() { return {.name = "NCCL", .without_it = without_nccl}; }

void choose_nccl_settings(const Warn&) {}

std::string introduce_to_nccl(const GpuContext&, compute::Rank) { throw Unsupported{needs_nccl}; }

std::unique_ptr<compute::Collective> join_nccl_group(const GpuContext&, std::shared_ptr<DeviceGroups>,
                                                     compute::Rank, std::span<const std::string>,
                                                     std::chrono::milliseconds) {
  throw Unsupported{needs_nccl};
}

}  // namespace troupe::gpu
