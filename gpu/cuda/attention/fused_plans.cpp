#include "fused_plans.hpp"

#include <troupe/runtime/error.hpp>

#include <fmt/core.h>

#include <utility>

namespace troupe::gpu {

FusedPlans::FusedPlans(Queue& queue, Version compute_capability, Warn warn)
    : queue_{queue}, compute_capability_{compute_capability}, warn_{std::move(warn)} {}

FusedPlan* FusedPlans::find(const FusedShape& shape) {
  auto known = plans_.find(shape);
  if (known == plans_.end()) known = plans_.emplace(shape, plan_or_warn(shape)).first;
  return known->second.get();
}

PagedPlan* FusedPlans::find(const PagedShape& shape) {
  auto known = paged_plans_.find(shape);
  if (known == paged_plans_.end()) known = paged_plans_.emplace(shape, plan_or_warn(shape)).first;
  return known->second.get();
}

FusedAttention* FusedPlans::cudnn() {
  if (!cudnn_) cudnn_ = make_fused_attention(queue_, compute_capability_);
  return cudnn_->get();
}

std::unique_ptr<PagedPlan> FusedPlans::plan_or_warn(const PagedShape& shape) {
  if (!cudnn()) return nullptr;
  try {
    return cudnn()->plan(shape);
  } catch (const Unsupported& error) {
    if (!std::exchange(warned_of_pages_, true)) {
      warn_(
          fmt::format("cuDNN declined paged attention for {} with heads of width {}, so it runs in Troupe's "
                      "own kernel, which is much slower on long prompts: {}",
                      shape.is_ragged() ? "prompts" : "decoding", shape.width, error.what()));
    }
    return nullptr;
  }
}

std::unique_ptr<FusedPlan> FusedPlans::plan_or_warn(const FusedShape& shape) {
  if (!cudnn()) return nullptr;  // The version rules have warned of it.
  const std::string ragged_refusal = std::exchange(ragged_refusal_, {});
  std::unique_ptr<FusedPlan> plan;
  try {
    plan = cudnn()->plan(shape);
  } catch (const Unsupported& error) {
    if (shape.layout == FusedLayout::Ragged) {
      ragged_refusal_ = error.what();  // A padded shape is tried next.
    } else if (!std::exchange(warned_of_unfused_, true)) {
      warn_(
          fmt::format("cuDNN declined attention over {} positions with heads of width {}, so it runs as "
                      "matrix multiplications, several times slower: {}",
                      shape.length, shape.width, error.what()));
    }
  }
  if (plan && !ragged_refusal.empty() && !std::exchange(warned_of_padding_, true)) {
    warn_("cuDNN declined packed sequences, so attention first copies them into padded batches: " +
          ragged_refusal);
  }
  return plan;
}

}  // namespace troupe::gpu
