#pragma once

// Joins one batch, the probe side, with any number of batches of the other, the build side.

#include <troupe/datasets/options.hpp>

#include "operators/join_hash_table.hpp"

#include <functional>

namespace troupe::datasets::detail {

enum class Side : bool { Left, Right };

[[nodiscard]] const std::vector<std::string>& keys_of_side(const JoinOptions& options, Side side);
/// The types in which the keys of the two sides are compared. Throws InvalidArgument if a side lacks one.
[[nodiscard]] Schema common_key_types(const JoinOptions& options, const Schema& left, const Schema& right);

/// JOIN-1 (bounded): it holds the probe batch, one build batch and a bounded number of pairs, however many
/// rows share a key.
///
/// A full join probes with each side in turn. With the right side, it gives only the rows without a match.
class BatchJoin {
 public:
  using Emit = std::function<void(const Batch&)>;

  BatchJoin(const JoinOptions& options, Side probe_side, Batch probe, const Schema& build_schema, Emit emit);

  /// Emits the pairs with this batch, in the order of the probe rows. The last call also emits what needs all
  /// the batches, and at least one batch.
  void add(const Batch& build, bool is_last);

 private:
  void add_pairs(const Batch& build, const JoinHashTable& index, bool keeps_unmatched);
  [[nodiscard]] Pairs with_unmatched(const Pairs& pairs, std::int64_t begin, std::int64_t end) const;
  void emit_pairs(const Batch& build, const Pairs& pairs);
  void emit_probe_rows(const Batch& build);
  [[nodiscard]] Batch joined(const Batch& probe, const Batch& build) const;

  const JoinOptions& options_;
  Side probe_side_;
  Batch probe_;
  Emit emit_;
  Schema key_types_;
  Batch probe_keys_;
  std::vector<bool> matched_;
  bool emitted_ = false;
};

}  // namespace troupe::datasets::detail

MSGPACK_ADD_ENUM(troupe::datasets::detail::Side)
