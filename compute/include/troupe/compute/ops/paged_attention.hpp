#pragma once

#include <troupe/compute/op.hpp>
#include <troupe/compute/ops/heads.hpp>

#include <span>

namespace troupe::compute {

/// A page holds the keys and values of this many consecutive tokens.
inline constexpr std::size_t page_tokens = 16;

/// One layer's keys and values, in pages that any sequence can be given. A device orders the elements of a
/// page as it likes, so only these ops can read them. Places that were never stored may hold any bits.
struct PagedCache {
  Tensor keys;    ///< [pages, page_tokens * heads.key_cols()]
  Tensor values;  ///< Likewise.
};

/// Rows of queries, keys and values, and where each stands in a cache.
struct PagedRows {
  Heads heads;
  Tensor qkv;        ///< [R, heads.qkv_cols()]
  Tensor sequences;  ///< I32, R elements: each row's row of `page_table`
  Tensor positions;  ///< I32, R elements. A negative one marks padding, whose sequence is not read.
  /// I32 [sequences, any]: position p is in the page `page_table[sequence, p / page_tokens]`. Every entry is
  /// a page of the cache, also those past a sequence's end.
  Tensor page_table;
  PagedCache cache;
};

/// Stores each row's keys and values. No two rows have the same place.
struct StoreInPages {
  static constexpr const char* name = "StoreInPages";

  PagedRows rows;
};

/// Attention from each row's queries to its sequence's pages, up to its own position, which has been stored.
/// Padding gets zeros.
///
/// The rows of a sequence are neighbours with consecutive positions, and the sequences are in order.
struct AttendToPages {
  static constexpr const char* name = "AttendToPages";

  PagedRows rows;
  std::size_t window = 0;  ///< If it is not 0, a row sees only this many positions, its own included.
  Tensor output;           ///< [R, heads.query_cols()]
  /// In host memory: the first row of each sequence, and then the end of the last. It is empty when
  /// decoding, where `page_table` has R rows and row i is of sequence i. Only then can the op be replayed.
  std::span<const std::int32_t> host_offsets;
};

namespace detail {

inline void check_paged_rows(const ArgumentCheck& arguments, const PagedRows& rows) {
  const DType type = rows.heads.check(arguments, rows.qkv);
  arguments.vector("sequences", rows.sequences, DType::I32, rows.qkv.rows);
  arguments.vector("positions", rows.positions, DType::I32, rows.qkv.rows);
  arguments.vector("page_table", rows.page_table, DType::I32, rows.page_table.size());
  arguments.matrix("keys", rows.cache.keys, type, rows.cache.keys.rows, page_tokens * rows.heads.key_cols());
  arguments.like("values", rows.cache.values, rows.cache.keys);
}

}  // namespace detail

inline void check(const StoreInPages& op) {
  detail::check_paged_rows(ArgumentCheck{StoreInPages::name}, op.rows);
}

inline void check(const AttendToPages& op) {
  const ArgumentCheck arguments{AttendToPages::name};
  const PagedRows& rows = op.rows;
  detail::check_paged_rows(arguments, rows);
  arguments.matrix("output", op.output, rows.qkv.type, rows.qkv.rows, rows.heads.query_cols());
  arguments.require(
      rows.page_table.rows == (op.host_offsets.empty() ? rows.qkv.rows : op.host_offsets.size() - 1),
      "page_table must have a row for each sequence");
}

}  // namespace troupe::compute
