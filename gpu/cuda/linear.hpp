#pragma once

#include <troupe/compute/kernels.hpp>
#include <troupe/gpu/version.hpp>

#include "matmul.hpp"
#include "queue.hpp"

namespace troupe::gpu {

/// Linear layers. Bias, residual and GELU ride in the product's epilogue where cuBLAS has a kernel for
/// that, and are kernels of their own where not.
class LinearLayers {
 public:
  LinearLayers(Queue& queue, Matmul& matmul, Version compute_capability);

  void run(const compute::Linear& kernel);
  void run(const compute::LinearBackward& kernel);

 private:
  [[nodiscard]] bool should_fuse_gelu(const compute::Tensor& pre_gelu) const;

  Queue& queue_;
  Matmul& matmul_;
  bool gelu_epilogue_is_fast_;
};

}  // namespace troupe::gpu
