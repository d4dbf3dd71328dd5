#include "attention.hpp"

#include <troupe/runtime/error.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "product_attention.hpp"

namespace troupe::gpu {
namespace {

/// Where the first query, key and value are.
std::array<void*, 3> parts_of(const compute::Tensor& qkv) {
  const std::size_t width = qkv.cols / 3;
  return {qkv.data, qkv.slice(width, 0).data, qkv.slice(2 * width, 0).data};
}

bool suits_cudnn(const FusedTensors& tensors) {
  const std::array addresses{tensors.qkv[0], tensors.output, tensors.statistics, tensors.d_output,
                             tensors.d_qkv[0]};
  return std::ranges::all_of(
      addresses, [](void* address) { return reinterpret_cast<std::uintptr_t>(address) % 16 == 0; });
}

/// cuDNN takes about a second to compile a shape. A lone sequence whose length is not round is most likely
/// being generated, and will be longer next time.
bool is_worth_compiling(const FusedShape& shape) {
  return shape.dimensions[0] > 1 || shape.dimensions[2] % 128 == 0;
}

}  // namespace

FusedShape fused_shape_of(const compute::AttentionShape& shape, bool backward) {
  const auto heads = static_cast<std::int64_t>(shape.heads);
  const auto length = static_cast<std::int64_t>(shape.length);
  const auto head_width = static_cast<std::int64_t>(shape.head_width);
  const std::int64_t width = heads * head_width;
  return {.dimensions = {static_cast<std::int64_t>(shape.sequences), heads, length, head_width},
          .input_strides = {length * 3 * width, head_width, 3 * width, 1},
          .output_strides = {length * width, head_width, width, 1},
          .statistics_strides = {heads * length, length, 1, 1},
          .scale = score_scale(shape),
          .backward = backward};
}

AttentionLayers::AttentionLayers(Queue& queue, Matmul& matmul, Version compute_capability, Warn warn)
    : queue_{queue}, matmul_{matmul}, compute_capability_{compute_capability}, warn_{std::move(warn)} {}

void AttentionLayers::run(const compute::Attention& kernel) {
  if (kernel.shape.rows() == 0) return;
  if (kernel.qkv.type == compute::DType::BF16 &&
      try_fused(fused_shape_of(kernel.shape, false),
                {parts_of(kernel.qkv), kernel.output.data, kernel.statistics.data})) {
    return;
  }
  attend_by_products(queue_, matmul_, kernel);
}

void AttentionLayers::run(const compute::AttentionBackward& kernel) {
  if (kernel.shape.rows() == 0) return;
  if (kernel.qkv.type == compute::DType::BF16 &&
      try_fused(fused_shape_of(kernel.shape, true),
                {parts_of(kernel.qkv), kernel.output.data, kernel.statistics.data, kernel.d_output.data,
                 parts_of(kernel.d_qkv)})) {
    return;
  }
  attend_by_products(queue_, matmul_, kernel);
}

bool AttentionLayers::try_fused(const FusedShape& shape, const FusedTensors& tensors) {
  if (!suits_cudnn(tensors) || !is_worth_compiling(shape)) return false;
  auto known = plans_.find(shape);
  if (known == plans_.end()) known = plans_.emplace(shape, plan_or_warn(shape)).first;
  if (known->second) known->second->run(tensors);
  return known->second != nullptr;
}

std::unique_ptr<FusedPlan> AttentionLayers::plan_or_warn(const FusedShape& shape) {
  if (!fused_) fused_ = make_fused_attention(queue_, compute_capability_);
  if (!*fused_) return nullptr;  // The version rules have warned of it.
  try {
    return (*fused_)->plan(shape);
  } catch (const Unsupported& error) {
    if (!std::exchange(warned_, true)) {
      warn_(
          fmt::format("cuDNN declined attention over {} positions with heads of width {}, so it runs as "
                      "matrix products, several times slower: {}",
                      shape.dimensions[2], shape.dimensions[3], error.what()));
    }
    return nullptr;
  }
}

}  // namespace troupe::gpu
