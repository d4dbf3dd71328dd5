#pragma once

#include <troupe/compute/kernels.hpp>

#include <cmath>

#include "matmul.hpp"
#include "queue.hpp"

/// Attention as batched matrix products, for any type and any shape that is not empty.
namespace troupe::gpu {

[[nodiscard]] inline float score_scale(const compute::AttentionShape& shape) {
  return 1 / std::sqrt(static_cast<float>(shape.head_width));
}

void attend_by_products(Queue& queue, Matmul& matmul, const compute::Attention& kernel);
void attend_by_products(Queue& queue, Matmul& matmul, const compute::AttentionBackward& kernel);

}  // namespace troupe::gpu
