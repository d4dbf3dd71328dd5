#pragma once

#include <troupe/compute/device.hpp>
#include <troupe/gpu/discovery.hpp>

#include <vector>

#include "handles.hpp"

namespace troupe::gpu {

/// One GPU with the streams and events of a Device.
class GpuContext {
 public:
  /// Creates the process's CUDA context on the GPU, and makes it the calling thread's.
  explicit GpuContext(GpuInfo gpu);

  [[nodiscard]] const GpuInfo& gpu() const { return gpu_; }
  [[nodiscard]] unsigned multiprocessors() const { return multiprocessors_; }

  /// Points the calling thread's CUDA calls at this GPU. Cheap, and callable from any thread.
  void make_current() const;

  [[nodiscard]] cudaStream_t stream(compute::Stream stream) const;

  [[nodiscard]] compute::Event make_event();
  [[nodiscard]] cudaEvent_t event(compute::Event event) const;

 private:
  GpuInfo gpu_;
  int ordinal_;
  unsigned multiprocessors_ = 0;
  std::vector<Owned<cudaStream_t>> streams_;
  std::vector<Owned<cudaEvent_t>> events_;
};

}  // namespace troupe::gpu
