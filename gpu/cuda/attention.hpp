#pragma once

#include <troupe/compute/kernels.hpp>
#include <troupe/gpu/cuda.hpp>

#include <map>
#include <memory>
#include <optional>

#include "fused_attention.hpp"
#include "matmul.hpp"
#include "queue.hpp"

namespace troupe::gpu {

/// The layout of `compute::Attention`'s tensors, for cuDNN.
[[nodiscard]] FusedShape fused_shape_of(const compute::AttentionShape& shape, bool backward);

/// Attention: cuDNN's where it takes the type and shape, and matrix products with a softmax between
/// them where not. Both leave the same statistics, so forward and backward need not choose alike.
class AttentionLayers {
 public:
  AttentionLayers(Queue& queue, Matmul& matmul, Version compute_capability, Warn warn);

  void run(const compute::Attention& kernel);
  void run(const compute::AttentionBackward& kernel);

 private:
  [[nodiscard]] bool try_fused(const FusedShape& shape, const FusedTensors& tensors);
  [[nodiscard]] std::unique_ptr<FusedPlan> plan_or_warn(const FusedShape& shape);

  Queue& queue_;
  Matmul& matmul_;
  Version compute_capability_;
  Warn warn_;
  std::optional<std::unique_ptr<FusedAttention>> fused_;    ///< Started on first use.
  std::map<FusedShape, std::unique_ptr<FusedPlan>> plans_;  ///< Null where cuDNN declined.
  bool warned_ = false;
};

}  // namespace troupe::gpu
