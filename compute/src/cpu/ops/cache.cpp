#include <troupe/compute/ops/cache.hpp>
#include <troupe/runtime/error.hpp>

#include "cpu/cpu_ops.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace troupe::compute {
namespace {

/// Finds rows in a cache. Their sequences are listed, or else each `length` rows are one.
class CacheIndex {
 public:
  explicit CacheIndex(const CachedRows& rows, std::size_t length = 0)
      : cache_{rows.cache},
        length_{length},
        positions_{indices_below(rows.positions, cache_.capacity)},
        sequences_{indices_below(
            rows.sequences, cache_.keys.rows / std::max<std::size_t>(cache_.heads * cache_.capacity, 1))} {
    for (std::size_t row = 0; row < sequences_.size(); ++row) {
      if (sequences_[row] < 0 && !is_padding(row))
        throw InvalidArgument{"a row that has a position needs a sequence"};
    }
  }

  [[nodiscard]] bool is_padding(std::size_t row) const { return positions_[row] < 0; }
  [[nodiscard]] std::size_t position(std::size_t row) const {
    return static_cast<std::size_t>(positions_[row]);
  }
  /// Where, among the cache's rows, position 0 is for a row's sequence and one of the cache's heads.
  [[nodiscard]] std::size_t start(std::size_t row, std::size_t head) const {
    const std::size_t sequence = length_ == 0 ? static_cast<std::size_t>(sequences_[row]) : row / length_;
    return (sequence * cache_.heads + head) * cache_.capacity;
  }

 private:
  const KeyValueCache& cache_;
  std::size_t length_;
  std::span<const std::int32_t> positions_;
  std::span<const std::int32_t> sequences_;
};

/// Where `rows` repeat each key for several heads, the first of them is stored.
void store_in_cache(const CachedRows& rows, const CacheIndex& index) {
  const auto& [heads, qkv, sequences, positions, cache] = rows;
  for (std::size_t row = 0; row < qkv.rows; ++row) {
    for (std::size_t head = 0; head < cache.heads && !index.is_padding(row); ++head) {
      std::size_t from =
          row * qkv.cols + heads.query_cols() + head * (heads.keys / cache.heads) * heads.width;
      for (const Tensor& table : {cache.keys, cache.values}) {
        const Tensor source = qkv.slice(from, heads.width);
        std::memcpy(table.slice_rows(index.start(row, head) + index.position(row), 1).data, source.data,
                    source.bytes());
        from += heads.key_cols();
      }
    }
  }
}

void attend_to_cache(CpuContext& cpu, const AttendToCache& op, const CacheIndex& index) {
  const Heads& heads = op.rows.heads;
  const KeyValueCache& cache = op.rows.cache;
  const std::size_t rows = op.output.rows;
  const VectorMath& math = *cpu.math;
  const float scale = 1 / std::sqrt(static_cast<float>(heads.width));
  const std::span<float> memory = cpu.scratch.take(cache.capacity * cpu.threads);
  cpu.parallel_for(rows * heads.queries, [&](Share share) {
    float* scores = memory.data() + cache.capacity * share.thread;
    for (std::size_t item = share.begin; item < share.end; ++item) {
      // Threads divide the heads before the rows, whose lengths differ.
      const std::size_t row = item % rows;
      const std::size_t head = item / rows;
      float* output = row_of(op.output, row) + head * heads.width;
      if (index.is_padding(row)) {
        std::fill_n(output, heads.width, 0.0F);
        continue;
      }
      const std::size_t end = index.position(row) + 1;
      const std::size_t seen = op.window == 0 ? end : std::min(op.window, end);
      const std::size_t first = index.start(row, head / (heads.queries / cache.heads)) + end - seen;
      math.multiply_skinny({.input = row_of(op.rows.qkv, row) + head * heads.width,
                            .rows = 1,
                            .matrix = cache.keys.slice_rows(first, seen),
                            .output = scores});
      math.scale(scores, scale, scores, seen);
      const float sum = math.exponentials(scores, math.maximum(scores, seen), scores, seen);
      math.weighted_row_sum(cache.values.slice_rows(first, seen), scores, output);
      math.scale(output, 1 / sum, output, heads.width);
    }
  });
}

void run_on_cpu(CpuContext& /*cpu*/, const StoreInCache& op) { store_in_cache(op.rows, CacheIndex{op.rows}); }

void run_on_cpu(CpuContext& cpu, const AttendToCache& op) { attend_to_cache(cpu, op, CacheIndex{op.rows}); }

template <class Op>
CachedRows repeated_rows(const Op& op) {
  return {{op.shape.heads, op.shape.heads, op.shape.head_width}, op.qkv, {}, op.positions, op.cache};
}

void run_on_cpu(CpuContext& /*cpu*/, const FillCache& op) {
  const CachedRows rows = repeated_rows(op);
  store_in_cache(rows, CacheIndex{rows, op.shape.length});
}

void run_on_cpu(CpuContext& cpu, const CachedAttention& op) {
  const CachedRows rows = repeated_rows(op);
  attend_to_cache(cpu, {rows, 0, op.output}, CacheIndex{rows, op.shape.length});
}

}  // namespace

void add_cache_ops(CpuOps& ops) {
  ops.add<StoreInCache>(run_on_cpu);
  ops.add<FillCache>(run_on_cpu);
  ops.add_in_f32<AttendToCache>(run_on_cpu,
                                [](AttendToCache& op) { return Operands{{&op.rows.qkv}, {&op.output}}; });
  ops.add_in_f32<CachedAttention>(run_on_cpu,
                                  [](CachedAttention& op) { return Operands{{&op.qkv}, {&op.output}}; });
}

}  // namespace troupe::compute
