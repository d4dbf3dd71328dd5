#pragma once

#include <troupe/compute/device.hpp>

#include <cuda_runtime_api.h>

#include <chrono>
#include <cstddef>
#include <memory>
#include <type_traits>

/// Owners of CUDA's resources. Each is made on the calling thread's current GPU.
namespace troupe::gpu {

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cudaError_t (*)(Handle)>;

enum class Priority : std::uint8_t { Normal, Highest };

[[nodiscard]] Owned<cudaStream_t> make_stream(Priority priority);
[[nodiscard]] Owned<cudaEvent_t> make_cuda_event();
[[nodiscard]] compute::Buffer allocate_buffer(std::size_t bytes, compute::Memory memory);

[[nodiscard]] inline void* address_of(const compute::Buffer& buffer) {
  return buffer.tensor(compute::DType::F32, 0, 0).data;
}

/// How long to sleep between polls. CUDA's own waits have no deadline, so Troupe never uses them.
inline constexpr std::chrono::microseconds poll_interval{20};

/// In the unit of timeouts, so that comparing it with the largest one cannot overflow.
[[nodiscard]] inline std::chrono::milliseconds elapsed_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::floor<std::chrono::milliseconds>(std::chrono::steady_clock::now() - start);
}

}  // namespace troupe::gpu
