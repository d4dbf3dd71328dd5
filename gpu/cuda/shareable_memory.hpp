#pragma once

#include <troupe/runtime/detail/device_backend.hpp>

#include <cuda_runtime_api.h>

#include <cstdint>
#include <memory>

/// GPU memory that processes share by a file descriptor. The driver frees it when the last of them lets go,
/// so a reader's pointer outlives the producer. That is not so with cudaIpcGetMemHandle.
namespace troupe::gpu {

/// Makes a GPU the calling thread's for a while.
class CurrentGpu {
 public:
  explicit CurrentGpu(int ordinal);
  CurrentGpu(const CurrentGpu&) = delete;
  CurrentGpu& operator=(const CurrentGpu&) = delete;
  ~CurrentGpu();

 private:
  int ordinal_;
  int before_ = 0;
};

/// Sizes must be multiples of this.
[[nodiscard]] std::uint64_t shareable_granularity(int ordinal);
[[nodiscard]] std::unique_ptr<detail::DeviceMemory> allocate_shareable(int ordinal, std::uint64_t bytes);
[[nodiscard]] std::unique_ptr<detail::DeviceMemory> map_shareable(int ordinal, int descriptor,
                                                                  std::uint64_t bytes);

}  // namespace troupe::gpu
