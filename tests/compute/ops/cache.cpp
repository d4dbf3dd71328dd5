#include <troupe/compute/ops/cache.hpp>

#include "compute/twins.hpp"

namespace troupe::testing {
namespace {

std::size_t cached_row(const KeyValueCache& cache, std::size_t sequence, std::size_t head,
                       std::size_t position) {
  return (sequence * cache.heads + head) * cache.capacity + position;
}

/// Takes rows that repeat a key for several heads, too.
void run_twin(const StoreInCache& k) {
  const auto& [heads, qkv, sequences, positions, cache] = k.rows;
  for (std::size_t r = 0; r < qkv.rows; ++r) {
    for (std::size_t head = 0; head < cache.heads && index_at(positions, r) >= 0; ++head) {
      const std::size_t to = cached_row(cache, static_cast<std::size_t>(index_at(sequences, r)), head,
                                        static_cast<std::size_t>(index_at(positions, r)));
      const std::size_t key = heads.query_cols() + head * heads.keys / cache.heads * heads.width;
      for (std::size_t c = 0; c < heads.width; ++c) {
        set(cache.keys, to, c, get(qkv, r, key + c));
        set(cache.values, to, c, get(qkv, r, key + heads.key_cols() + c));
      }
    }
  }
}

void run_twin(const AttendToCache& k) {
  const CachedRows& rows = k.rows;
  const std::size_t width = rows.heads.width;
  for (std::size_t index = 0; index < rows.qkv.rows * rows.heads.queries; ++index) {
    const std::size_t r = index / rows.heads.queries;
    const std::size_t head = index % rows.heads.queries;
    const std::size_t end = static_cast<std::size_t>(index_at(rows.positions, r)) + 1;
    std::vector<double> weights(k.window == 0 ? end : std::min(end, k.window));
    const std::size_t first = cached_row(rows.cache, static_cast<std::size_t>(index_at(rows.sequences, r)),
                                         head * rows.cache.heads / rows.heads.queries, end - weights.size());
    for (std::size_t i = 0; i < weights.size(); ++i) {
      const double dot = sum_over(width, [&](std::size_t c) {
        return get(rows.qkv, r, head * width + c) * get(rows.cache.keys, first + i, c);
      });
      weights[i] = dot / std::sqrt(static_cast<double>(width));
    }
    if (!weights.empty()) plain_softmax(weights);
    for (std::size_t c = 0; c < width; ++c) {
      set(k.output, r, head * width + c, sum_over(weights.size(), [&](std::size_t i) {
            return weights[i] * get(rows.cache.values, first + i, c);
          }));
    }
  }
}

/// Calls `body` with the rows of FillCache or CachedAttention.
template <class Op, class Body>
void with_rows_of(const Op& k, const Body& body) {
  std::vector<std::int32_t> sequences(k.qkv.rows);
  for (std::size_t r = 0; r < sequences.size(); ++r)
    sequences[r] = static_cast<std::int32_t>(r / k.shape.length);
  body({{k.shape.heads, k.shape.heads, k.shape.head_width},
        k.qkv,
        {sequences.data(), DType::I32, 1, sequences.size()},
        k.positions,
        k.cache});
}

void run_twin(const FillCache& k) {
  with_rows_of(k, [](const CachedRows& rows) { run_twin(StoreInCache{rows}); });
}

void run_twin(const CachedAttention& k) {
  with_rows_of(k, [&](const CachedRows& rows) { run_twin(AttendToCache{rows, 0, k.output}); });
}

}  // namespace

void try_cache(Trial& trial, AttentionShape shape) {
  const std::size_t capacity = 4 * shape.length + 2;
  shape.length = 2;
  shape.heads *= 2;
  std::vector<float> places(shape.rows(), -1);
  for (std::size_t row = 0; row < places.size(); ++row) {
    if (row != 2) places[row] = static_cast<float>(row % 2 == 0 ? 0 : capacity - row);
  }
  const Tensor positions = trial.upload(DType::I32, 1, places.size(), places);
  for (std::size_t row = 0; row < places.size(); ++row)
    places[row] = static_cast<float>((row / 2 + 1) % shape.sequences);
  const Tensor sequences = trial.upload(DType::I32, 1, places.size(), places);
  for (const std::size_t heads : {shape.heads, std::size_t{2}}) {
    const auto table = [&] { return trial.working(shape.sequences * heads * capacity, shape.head_width); };
    const KeyValueCache cache{heads, capacity, table(), table()};
    const Tensor qkv = trial.working(shape.rows(), 3 * shape.width(), 2);
    trial.device().run(FillCache{shape, qkv, positions, cache});
    trial.device().run(
        CachedAttention{shape, qkv, positions, cache, trial.working(shape.rows(), shape.width())});

    const Heads grouped{shape.heads, heads, shape.head_width};
    const CachedRows rows{grouped,
                          trial.working(shape.rows(), grouped.qkv_cols(), 2),
                          sequences,
                          positions,
                          {heads, capacity, table(), table()}};
    trial.device().run(StoreInCache{rows});
    for (const std::size_t window : {0U, 3U})
      trial.device().run(AttendToCache{rows, window, trial.working(shape.rows(), shape.width())});
  }
}

void add_cache_twins(Twins& twins) {
  twins.add<StoreInCache>(run_twin);
  twins.add<AttendToCache>(run_twin);
  twins.add<FillCache>(run_twin);
  twins.add<CachedAttention>(run_twin);
  twins.add_scenario("cache",
                     [](Trial& trial, const TrialSizes& sizes) { try_cache(trial, sizes.attention); });
}

}  // namespace troupe::testing
