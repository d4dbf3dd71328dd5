#pragma once

#include <troupe/compute/device.hpp>
#include <troupe/gpu/discovery.hpp>
#include <troupe/gpu/watchdog.hpp>

#include <vector>

#include "handles.hpp"

namespace troupe::gpu {

/// CUDA's number for a GPU, which need not be NVML's.
[[nodiscard]] int ordinal_of(const GpuInfo& gpu);

/// One GPU with the streams and events of a Device.
class GpuContext {
 public:
  /// Creates the process's CUDA context on the GPU, and makes it the calling thread's.
  GpuContext(GpuInfo gpu, Watchdog& watchdog);

  [[nodiscard]] const GpuInfo& gpu() const { return gpu_; }
  [[nodiscard]] unsigned multiprocessors() const { return multiprocessors_; }

  [[nodiscard]] Watchdog& watchdog() const { return watchdog_; }

  /// Every use of CUDA and its libraries stands in the scope of one of these. It points the calling thread at
  /// this GPU, since the thread may have changed or may also use another, and tells the watchdog what it
  /// does. Cheap, and usable on any thread.
  class Scope {
   public:
    Scope(const GpuContext& context, const char* action) : call_{context.watchdog_, action} {
      context.make_current();
    }

   private:
    Watchdog::Call call_;
  };

  /// Does not block.
  [[nodiscard]] bool has_finished(cudaEvent_t event) const;

  [[nodiscard]] cudaStream_t stream(compute::Stream stream) const;

  [[nodiscard]] compute::Event make_event();
  [[nodiscard]] cudaEvent_t event(compute::Event event) const;

 private:
  void make_current() const;

  Watchdog& watchdog_;
  GpuInfo gpu_;
  int ordinal_;
  unsigned multiprocessors_ = 0;
  std::vector<Owned<cudaStream_t>> streams_;
  std::vector<Owned<cudaEvent_t>> events_;
};

}  // namespace troupe::gpu
