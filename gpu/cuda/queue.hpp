#pragma once

#include <troupe/compute/tensor.hpp>

#include <cuda_runtime_api.h>

#include "scratch.hpp"

namespace troupe::gpu {

/// The stream that kernels go to, and the scratch memory that they share.
class Queue {
 public:
  Queue(cudaStream_t stream, unsigned multiprocessors) : stream_{stream}, multiprocessors_{multiprocessors} {}

  [[nodiscard]] cudaStream_t stream() const { return stream_; }
  [[nodiscard]] unsigned multiprocessors() const { return multiprocessors_; }
  [[nodiscard]] Scratch& scratch() { return scratch_; }

  /// Queues the zeroing of a tensor, which may be empty.
  void clear(const compute::Tensor& tensor) const;

  /// Whether the stream's work now goes into a CUDA graph.
  [[nodiscard]] bool is_capturing() const { return capturing_; }
  void set_capturing(bool capturing) { capturing_ = capturing; }

 private:
  cudaStream_t stream_;
  unsigned multiprocessors_;
  Scratch scratch_;
  bool capturing_ = false;
};

}  // namespace troupe::gpu
