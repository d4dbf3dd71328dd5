#pragma once

#include <troupe/compute/tensor.hpp>

#include <cuda_runtime_api.h>

#include <cstddef>
#include <vector>

namespace troupe::gpu {

/// The stream that kernels go to, and the scratch memory that they share.
class Queue {
 public:
  Queue(cudaStream_t stream, unsigned multiprocessors) : stream_{stream}, multiprocessors_{multiprocessors} {}

  [[nodiscard]] cudaStream_t stream() const { return stream_; }
  [[nodiscard]] unsigned multiprocessors() const { return multiprocessors_; }

  /// GPU memory for work that is queued before the next call, on a multiple of `compute::alignment`.
  /// Allocates only when asked for more than ever before.
  [[nodiscard]] void* scratch(std::size_t bytes);

 private:
  cudaStream_t stream_;
  unsigned multiprocessors_;
  std::vector<compute::Buffer> scratch_;
};

}  // namespace troupe::gpu
