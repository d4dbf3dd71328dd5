#include "fused_shapes.hpp"

#include <algorithm>

#include "sequence_groups.hpp"

namespace troupe::gpu {
namespace {

constexpr std::int64_t as_extent(std::size_t size) { return static_cast<std::int64_t>(size); }

/// At least 1.
std::size_t largest_divisor(std::size_t number, std::size_t at_most) {
  std::size_t divisor = std::clamp<std::size_t>(at_most, 1, number);
  while (number % divisor != 0) --divisor;
  return divisor;
}

/// How many key heads, each of one sequence, a backward plan may have.
std::size_t key_heads_that_fit(const compute::Heads& heads, std::size_t length,
                               std::size_t most_score_bytes) {
  const std::size_t side = compute::round_up(length, fused_tile);
  return most_score_bytes / (heads.queries / heads.keys * side * side * sizeof(compute::BFloat16));
}

}  // namespace

FusedShape dense_shape_of(const DenseBatch& batch, FusedLayout layout, bool backward,
                          std::size_t most_score_bytes) {
  const compute::Heads& heads = batch.heads;
  std::size_t sequences = batch.sequences;
  std::size_t key_heads = heads.keys;
  // With any other length, the statistics of a later run could be misaligned.
  if (backward && batch.length % 4 == 0) {
    const std::size_t fitting = key_heads_that_fit(heads, batch.length, most_score_bytes);
    sequences = largest_divisor(batch.sequences, fitting / heads.keys);
    key_heads = largest_divisor(heads.keys, fitting);
  }
  const std::int64_t length = as_extent(batch.length);
  const std::int64_t width = as_extent(heads.width);
  const std::int64_t query_heads = as_extent(key_heads * (heads.queries / heads.keys));
  const auto strides_for = [&](std::size_t cols) {
    return FusedShape::Strides{length * as_extent(cols), width, as_extent(cols), 1};
  };
  return {.layout = layout,
          .backward = backward,
          .sequences = as_extent(sequences),
          .length = length,
          .query_heads = query_heads,
          .key_heads = as_extent(key_heads),
          .width = width,
          .window = batch.window < batch.length ? as_extent(batch.window) : 0,
          .qkv_strides = strides_for(heads.qkv_cols()),
          .output_strides = strides_for(heads.query_cols()),
          // Before 9.26, cuDNN takes no other strides for statistics that are not ragged.
          .statistics_strides = {query_heads * length, length, 1, 1},
          .scale = score_scale(heads)};
}

void run_dense_plan(FusedPlan& plan, const FusedShape& shape, const DenseBatch& batch,
                    std::int32_t* lengths) {
  const compute::Heads& heads = batch.heads;
  const AttentionTensors& tensors = batch.tensors;
  for (std::size_t sequence = 0; sequence < batch.sequences; sequence += shape.sequences) {
    for (std::size_t key_head = 0; key_head < heads.keys; key_head += shape.key_heads) {
      const std::size_t row = sequence * batch.length;
      const std::size_t query_head = key_head * (heads.queries / heads.keys);
      const std::size_t in_output = row * heads.query_cols() + query_head * heads.width;
      FusedTensors part{
          .qkv = qkv_parts(tensors.qkv, heads, row, key_head),
          .output = tensors.output.slice(in_output, 0).data,
          .statistics =
              tensors.statistics.slice((sequence * heads.queries + query_head) * batch.length, 0).data};
      part.lengths = lengths;
      if (shape.backward) {
        part.d_output = tensors.d_output.slice(in_output, 0).data;
        part.d_qkv = qkv_parts(tensors.d_qkv, heads, row, key_head);
      }
      plan.run(part);
    }
  }
}

FusedShape ragged_shape_of(const compute::PackedAttention& op) {
  const std::size_t length =
      compute::round_up(std::min(op.sequences.most_length, op.sequences.most_rows), fused_tile);
  FusedShape shape =
      dense_shape_of({op.sequences.most_sequences, length, op.heads, op.window}, FusedLayout::Ragged, false);
  shape.statistics_strides = {shape.length * shape.query_heads, 1, shape.query_heads, 1};
  return shape;
}

FusedShape padded_shape_of(const compute::PackedAttention& op, std::size_t length, bool backward) {
  std::size_t slots = slots_for(op.sequences, length);
  if (backward) {
    const std::size_t fitting = key_heads_that_fit(op.heads, length, most_fused_score_bytes) / op.heads.keys;
    slots = std::clamp<std::size_t>(fitting, 1, slots);
  }
  return dense_shape_of({slots, length, op.heads, op.window}, FusedLayout::Padded, backward);
}

std::array<void*, 3> qkv_parts(const compute::Tensor& qkv, const compute::Heads& heads, std::size_t row,
                               std::size_t key_head) {
  const auto at = [&](std::size_t head) { return qkv.slice(row * qkv.cols + head * heads.width, 0).data; };
  return {at(key_head * (heads.queries / heads.keys)), at(heads.queries + key_head),
          at(heads.queries + heads.keys + key_head)};
}

}  // namespace troupe::gpu
