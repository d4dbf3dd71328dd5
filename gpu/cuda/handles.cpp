#include "handles.hpp"

#include <troupe/runtime/error.hpp>

#include <fmt/core.h>

#include <algorithm>

#include "errors.hpp"

namespace troupe::gpu {

Owned<cudaStream_t> make_stream(Priority priority) {
  int least = 0;
  int greatest = 0;
  check_cuda(cudaDeviceGetStreamPriorityRange(&least, &greatest),
             "cannot read the range of stream priorities");
  cudaStream_t stream = nullptr;
  check_cuda(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking,
                                          priority == Priority::Highest ? greatest : least),
             "cannot make a stream");
  return {stream, cudaStreamDestroy};
}

Owned<cudaEvent_t> make_cuda_event() {
  cudaEvent_t event = nullptr;
  check_cuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cannot make an event");
  return {event, cudaEventDestroy};
}

compute::Buffer allocate_buffer(std::size_t bytes, compute::Memory memory) {
  const std::size_t size = std::max<std::size_t>(bytes, 1);  // CUDA answers 0 bytes with null.
  const bool on_device = memory == compute::Memory::Device;
  void* data = nullptr;
  const cudaError_t status = on_device ? cudaMalloc(&data, size) : cudaMallocHost(&data, size);
  if (status == cudaErrorMemoryAllocation && on_device) {
    std::size_t free = 0;
    std::size_t total = 0;
    check_cuda(cudaMemGetInfo(&free, &total), "cannot read the GPU's free memory");
    throw OutOfMemory{fmt::format("cannot allocate {} MiB on the GPU: {} of its {} MiB are free",
                                  bytes >> 20U, free >> 20U, total >> 20U)};
  }
  check_cuda(status, on_device ? "cannot allocate GPU memory" : "cannot allocate pinned memory");
  return {data, bytes, on_device ? cudaFree : cudaFreeHost};
}

}  // namespace troupe::gpu
