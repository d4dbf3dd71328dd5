#pragma once

#include <troupe/gpu/version.hpp>

#include <array>
#include <compare>
#include <cstdint>
#include <memory>

#include "queue.hpp"

/// cuDNN's causal attention in bf16, in cuDNN's own terms but without its heavy headers.
namespace troupe::gpu {

/// Dimensions and strides are in the order sequence, head, position, element.
struct FusedShape {
  using Four = std::array<std::int64_t, 4>;

  Four dimensions{};
  Four input_strides{};       ///< Of the queries, keys and values, and of their gradients.
  Four output_strides{};      ///< Of the output and its gradient.
  Four statistics_strides{};  ///< The statistics are fp32, one for each position.
  float scale = 1;
  bool backward = false;

  auto operator<=>(const FusedShape&) const = default;
};

struct FusedTensors {
  std::array<void*, 3> qkv{};
  void* output = nullptr;
  void* statistics = nullptr;
  void* d_output = nullptr;  ///< Backward only.
  std::array<void*, 3> d_qkv{};
};

/// One shape's kernels, compiled.
class FusedPlan {
 public:
  virtual ~FusedPlan() = default;

  /// Every address is a multiple of 16.
  virtual void run(const FusedTensors& tensors) = 0;
};

class FusedAttention {
 public:
  virtual ~FusedAttention() = default;

  /// May take seconds. Throws Unsupported, with cuDNN's reason, for a shape that it does not take.
  /// The plan must not outlive this object.
  [[nodiscard]] virtual std::unique_ptr<FusedPlan> plan(const FusedShape& shape) = 0;
};

/// Null if there is no cuDNN.
[[nodiscard]] std::unique_ptr<FusedAttention> make_fused_attention(Queue& queue, Version compute_capability);

}  // namespace troupe::gpu
