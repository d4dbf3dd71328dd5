#include "cpu/cpu_context.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace troupe::compute {
namespace {

/// Where, among the cache's rows, position 0 is for one row and query head.
std::size_t first_cached_row(const AttentionShape& shape, const KeyValueCache& cache, std::size_t row,
                             std::size_t head) {
  return (row / shape.length * cache.heads + head / (shape.heads / cache.heads)) * cache.capacity;
}

}  // namespace

void run_on_cpu(CpuContext& /*cpu*/, const FillCache& kernel) {
  const auto& [shape, qkv, unchecked, cache] = kernel;
  const auto positions = indices_below(unchecked, cache.capacity);
  for (std::size_t row = 0; row < positions.size(); ++row) {
    if (positions[row] < 0) continue;
    for (std::size_t head = 0; head < shape.heads; head += shape.heads / cache.heads) {
      const std::size_t cached =
          first_cached_row(shape, cache, row, head) + static_cast<std::size_t>(positions[row]);
      std::size_t from = row * qkv.cols + head * shape.head_width;
      for (const Tensor& table : {cache.keys, cache.values}) {
        from += shape.width();
        const Tensor source = qkv.slice(from, shape.head_width);
        std::memcpy(table.slice_rows(cached, 1).data, source.data, source.bytes());
      }
    }
  }
}

void run_on_cpu(CpuContext& cpu, const CachedAttention& kernel) {
  const AttentionShape& shape = kernel.shape;
  const KeyValueCache& cache = kernel.cache;
  const VectorMath& math = *cpu.math;
  const auto positions = indices_below(kernel.positions, cache.capacity);
  const float scale = 1 / std::sqrt(static_cast<float>(shape.head_width));
  const std::span<float> memory = cpu.scratch.take(cache.capacity * cpu.threads);
  cpu.in_parallel(shape.rows() * shape.heads, [&](Share share) {
    float* scores = memory.data() + cache.capacity * share.thread;
    for (std::size_t index = share.begin; index < share.end; ++index) {
      // Threads divide the heads before the rows, whose lengths differ.
      const std::size_t row = index % shape.rows();
      const std::size_t head = index / shape.rows();
      float* output = row_of(kernel.output, row) + head * shape.head_width;
      if (positions[row] < 0) {
        std::fill_n(output, shape.head_width, 0.0F);
        continue;
      }
      const std::size_t first = first_cached_row(shape, cache, row, head);
      const std::size_t seen = static_cast<std::size_t>(positions[row]) + 1;
      math.multiply_thin({.input = row_of(kernel.qkv, row) + head * shape.head_width,
                          .rows = 1,
                          .matrix = cache.keys.slice_rows(first, seen),
                          .output = scores});
      math.scale(scores, scale, scores, seen);
      const float sum = math.exponentials(scores, math.maximum(scores, seen), scores, seen);
      math.mix_rows(cache.values.slice_rows(first, seen), scores, output);
      math.scale(output, 1 / sum, output, shape.head_width);
    }
  });
}

}  // namespace troupe::compute
