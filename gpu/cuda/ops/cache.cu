// Filling a cache of keys and values, and attending to it.

#include <troupe/compute/ops/cache.hpp>

#include "cuda_ops.hpp"
#include "kernels/cached_attention.cuh"

namespace troupe::gpu::kernels {
namespace {

/// [sequence][head][position][element]. The rows' sequences are listed, or else each `length` rows are one.
struct ContiguousLayout {
  struct Places {
    std::size_t start;
    std::size_t width;

    [[nodiscard]] __device__ std::size_t operator()(unsigned position) const {
      return start + position * width;
    }
  };

  const std::int32_t* sequences;
  std::size_t length;
  std::size_t heads;
  std::size_t capacity;
  std::size_t width;

  [[nodiscard]] __device__ Places places(std::size_t row, std::size_t head) const {
    const std::size_t sequence = length == 0 ? sequences[row] : row / length;
    return {(sequence * heads + head) * capacity * width, width};
  }
};

RowsInCache<ContiguousLayout> in_cache(const compute::CachedRows& rows, std::size_t length = 0) {
  const compute::KeyValueCache& cache = rows.cache;
  const ContiguousLayout layout{data_of<std::int32_t>(rows.sequences), length, cache.heads, cache.capacity,
                                rows.heads.width};
  return {rows.heads, rows.qkv, rows.positions, cache.keys, cache.values, cache.heads, layout};
}

/// The rows of FillCache or CachedAttention.
template <class Op>
RowsInCache<ContiguousLayout> repeated_rows_of(const Op& op) {
  return in_cache({{op.shape.heads, op.shape.heads, op.shape.head_width}, op.qkv, {}, op.positions, op.cache},
                  op.shape.length);
}

void run(Queue& queue, const compute::StoreInCache& op) { store_in_cache(queue, in_cache(op.rows)); }

void run(Queue& queue, const compute::AttendToCache& op) {
  attend_to_cache(queue, in_cache(op.rows), op.window, op.output);
}

void run(Queue& queue, const compute::FillCache& op) { store_in_cache(queue, repeated_rows_of(op)); }

void run(Queue& queue, const compute::CachedAttention& op) {
  attend_to_cache(queue, repeated_rows_of(op), 0, op.output);
}

}  // namespace

void add_cache_ops(CudaOps& ops) {
  ops.add<compute::StoreInCache>(run);
  ops.add<compute::AttendToCache>(run);
  ops.add<compute::FillCache>(run);
  ops.add<compute::CachedAttention>(run);
}

}  // namespace troupe::gpu::kernels
