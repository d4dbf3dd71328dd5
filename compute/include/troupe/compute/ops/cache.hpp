#pragma once

#include <troupe/compute/op.hpp>
#include <troupe/compute/ops/attention.hpp>

namespace troupe::compute {

/// The keys and values of earlier tokens: `capacity` rows of head_width for each sequence and cached head.
struct KeyValueCache {
  std::size_t heads = 0;  ///< Divides the query heads.
  std::size_t capacity = 0;
  Tensor keys;    ///< [sequences * heads * capacity, head_width]
  Tensor values;  ///< Likewise.
};

/// Rows of queries, keys and values, and where each stands in a cache.
struct CachedRows {
  Heads heads;       ///< With as many keys as the cache has heads.
  Tensor qkv;        ///< [R, heads.qkv_cols()]
  Tensor sequences;  ///< I32, R elements: which of the cache's sequences each row belongs to
  Tensor positions;  ///< I32, R elements, below the capacity. A negative one marks padding.
  KeyValueCache cache;
};

/// Stores each row's keys and values. No two rows have the same sequence and position.
struct StoreInCache {
  static constexpr const char* name = "StoreInCache";

  CachedRows rows;
};

/// Attention from each row's queries to its sequence's cache, up to its own position. Padding gets zeros.
struct AttendToCache {
  static constexpr const char* name = "AttendToCache";

  CachedRows rows;
  std::size_t window = 0;  ///< If it is not 0, a row sees only this many positions, its own included.
  Tensor output;           ///< [R, heads.query_cols()]
};

namespace detail {

inline void check_cached_rows(const ArgumentCheck& arguments, const CachedRows& rows) {
  const KeyValueCache& cache = rows.cache;
  const DType type = rows.heads.check(arguments, rows.qkv);
  arguments.vector("sequences", rows.sequences, DType::I32, rows.qkv.rows);
  arguments.vector("positions", rows.positions, DType::I32, rows.qkv.rows);
  arguments.require(cache.heads == rows.heads.keys, "the cache must have a head for each key");
  arguments.require(cache.capacity > 0 && cache.keys.rows % (cache.heads * cache.capacity) == 0,
                    "the cache must hold whole sequences");
  arguments.matrix("keys", cache.keys, type, cache.keys.rows, rows.heads.width);
  arguments.like("values", cache.values, cache.keys);
}

template <class Op>
void check_cache_use(const ArgumentCheck& arguments, const Op& op) {
  const AttentionShape& shape = op.shape;
  const KeyValueCache& cache = op.cache;
  const DType type = arguments.working_type("qkv", op.qkv);
  arguments.require(shape.width() > 0, "heads and head_width must be at least 1");
  arguments.require(cache.heads > 0 && shape.heads % cache.heads == 0, "the cache's heads must divide heads");
  arguments.matrix("qkv", op.qkv, type, shape.rows(), 3 * shape.width());
  arguments.vector("positions", op.positions, DType::I32, shape.rows());
  arguments.matrix("keys", cache.keys, type, shape.sequences * cache.heads * cache.capacity,
                   shape.head_width);
  arguments.like("values", cache.values, cache.keys);
}

}  // namespace detail

inline void check(const StoreInCache& op) {
  detail::check_cached_rows(ArgumentCheck{StoreInCache::name}, op.rows);
}

inline void check(const AttendToCache& op) {
  const ArgumentCheck arguments{AttendToCache::name};
  detail::check_cached_rows(arguments, op.rows);
  arguments.matrix("output", op.output, op.rows.qkv.type, op.rows.qkv.rows, op.rows.heads.query_cols());
}

// The same for rows as `Attention` takes them.

/// Stores each row's keys and values at its position, unless that is negative.
struct FillCache {
  static constexpr const char* name = "FillCache";

  AttentionShape shape;
  Tensor qkv;        ///< [rows, 3 * width], in which heads that share a key hold the same one
  Tensor positions;  ///< I32, one for each row: below the capacity, and not repeated within a sequence
  KeyValueCache cache;
};

inline void check(const FillCache& op) { detail::check_cache_use(ArgumentCheck{FillCache::name}, op); }

/// Attention from each row's queries to its sequence's cache, from position 0 to its own.
/// A row with a negative position gets zeros.
struct CachedAttention {
  static constexpr const char* name = "CachedAttention";

  AttentionShape shape;
  Tensor qkv;        ///< [rows, 3 * width]; only the queries are read
  Tensor positions;  ///< I32, one for each row, below the capacity
  KeyValueCache cache;
  Tensor output;  ///< [rows, width]
};

inline void check(const CachedAttention& op) {
  const ArgumentCheck arguments{CachedAttention::name};
  detail::check_cache_use(arguments, op);
  arguments.matrix("output", op.output, op.qkv.type, op.shape.rows(), op.shape.width());
}

}  // namespace troupe::compute
