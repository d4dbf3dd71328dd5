#pragma once

#include <troupe/gpu/cuda.hpp>

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "fused.hpp"

namespace troupe::gpu {

/// cuDNN's plans, each compiled once. None is dropped, since a CUDA graph may use its kernels (GRAPH-1).
class FusedPlans {
 public:
  FusedPlans(Queue& queue, Version compute_capability, Warn warn);

  /// Null if there is no cuDNN, or if it declines the shape. A warning then says what that costs, once.
  [[nodiscard]] FusedPlan* find(const FusedShape& shape);
  [[nodiscard]] PagedPlan* find(const PagedShape& shape);

 private:
  [[nodiscard]] FusedAttention* cudnn();
  [[nodiscard]] std::unique_ptr<PagedPlan> plan_or_warn(const PagedShape& shape);
  [[nodiscard]] std::unique_ptr<FusedPlan> plan_or_warn(const FusedShape& shape);

  Queue& queue_;
  Version compute_capability_;
  Warn warn_;
  std::optional<std::unique_ptr<FusedAttention>> cudnn_;    ///< Started on first use.
  std::map<FusedShape, std::unique_ptr<FusedPlan>> plans_;  ///< Null where cuDNN declined.
  std::map<PagedShape, std::unique_ptr<PagedPlan>> paged_plans_;
  std::string
      ragged_refusal_;  ///< Why the last ragged shape was declined, until the next plan shows the cost.
  bool warned_of_padding_ = false;
  bool warned_of_unfused_ = false;
  bool warned_of_pages_ = false;
};

}  // namespace troupe::gpu
