#pragma once

// Finds the rows of a build side whose keys equal those of a probe row. A null equals nothing.

#include "operators/keys.hpp"

#include <span>

namespace troupe::datasets::detail {

inline constexpr std::int64_t no_match = -1;

/// Pairs of rows, in order.
struct Pairs {
  RowList probe;
  RowList build;
};

/// The build side's rows by the hashes of their keys.
class JoinHashTable {
 public:
  JoinHashTable(Batch probe_keys, Batch build_keys);

  /// The pairs of the probe rows from `begin` on, which it moves past them. It stops at about two million.
  [[nodiscard]] Pairs next_pairs(std::int64_t& begin) const;
  /// Sets `matched` for each probe row that has a match.
  void mark_matched(std::vector<bool>& matched) const;

 private:
  struct Entry {
    std::uint64_t hash;
    std::int64_t row;
  };

  /// The build rows that may equal a probe row, in order.
  [[nodiscard]] std::span<const Entry> candidates(std::int64_t probe_row) const;
  [[nodiscard]] Pairs pairs_from_acero(std::int64_t begin, std::int64_t end) const;

  Batch probe_keys_;
  Batch build_keys_;
  /// One key of at most 64 bits has a hash of its own for each value. Acero compares any other.
  bool hashes_are_exact_;
  std::vector<std::uint64_t> probe_hashes_;
  std::vector<Column> nullable_probe_keys_;
  std::vector<std::uint32_t> bucket_starts_;
  std::vector<Entry> entries_;  ///< With a few spare ones at the end, which may be read.
  std::uint64_t mask_;
};

}  // namespace troupe::datasets::detail
