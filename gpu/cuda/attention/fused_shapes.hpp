#pragma once

#include <troupe/compute/ops/attention.hpp>

#include <cstddef>
#include <cstdint>

#include "batch.hpp"
#include "fused.hpp"

/// Which plans cuDNN is asked for, and how a batch is laid out for them.
namespace troupe::gpu {

/// cuDNN works on tiles of this many positions.
inline constexpr std::size_t fused_tile = 128;

/// cuDNN's deterministic backward pass keeps a bf16 score for every pair of positions, in each head of each
/// sequence that a plan has room for. A plan is kept to this much of that, if it can be.
inline constexpr std::size_t most_fused_score_bytes = std::size_t{512} << 20U;

/// The shape for a dense batch, whose tensors it ignores. A backward shape may have a divisor of the batch's
/// sequences, and if that is 1, a divisor of its heads.
[[nodiscard]] FusedShape dense_shape_of(const DenseBatch& batch, FusedLayout layout, bool backward,
                                        std::size_t most_score_bytes = most_fused_score_bytes);

/// Runs the plan of such a shape as often as the batch needs. Every run gets the same `lengths`.
void run_dense_plan(FusedPlan& plan, const FusedShape& shape, const DenseBatch& batch, std::int32_t* lengths);

/// The forward shape that serves every batch within the op's bounds.
[[nodiscard]] FusedShape ragged_shape_of(const compute::PackedAttention& op);

/// The shape for the op's sequences that are padded to `length`. It has room for a few of them at a time.
[[nodiscard]] FusedShape padded_shape_of(const compute::PackedAttention& op, std::size_t length,
                                         bool backward);

/// Where the queries, keys and values start in a row, from a given key head on.
[[nodiscard]] std::array<void*, 3> qkv_parts(const compute::Tensor& qkv, const compute::Heads& heads,
                                             std::size_t row = 0, std::size_t key_head = 0);

}  // namespace troupe::gpu
