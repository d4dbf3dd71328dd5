#pragma once

#include <troupe/compute/ops/attention.hpp>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>

/// Sorts packed sequences into groups of similar length, so that each group can be padded to a dense batch.
/// The padded lengths are few, and so are the plans that they need.
namespace troupe::gpu {

/// Some sequences, each in a slot of `length` rows. Kernels take it by value.
struct SequenceGroup {
  static constexpr std::size_t most_slots = 32;

  std::size_t slots = 0;
  std::size_t length = 0;
  std::int32_t first_rows[most_slots] = {};
  std::int32_t lengths[most_slots] = {};  ///< 0 for a slot that is not used.
};

/// The lengths that sequences are padded to: the powers of two from `shortest` on, and last of all `longest`.
struct LengthBuckets {
  LengthBuckets(std::size_t tile, std::size_t most_length)
      : shortest{tile}, longest{compute::round_up(most_length, tile)} {}

  [[nodiscard]] std::size_t bucket_of(std::size_t length) const {
    return std::clamp(std::bit_ceil(length), shortest, longest);
  }

  /// The longest bucket below `limit` that a sequence falls in, or 0.
  [[nodiscard]] std::size_t next_below(const compute::PackedSequences& sequences,
                                       std::size_t limit = SIZE_MAX) const {
    std::size_t next = 0;
    for (std::size_t index = 0; index < sequences.count(); ++index) {
      const std::size_t bucket = bucket_of(sequences.length(index));
      if (bucket < limit) next = std::max(next, bucket);
    }
    return next;
  }

  std::size_t shortest;
  std::size_t longest;
};

/// The most slots of `length` rows that a group has. It depends on the bounds alone, and not on the batch.
[[nodiscard]] inline std::size_t slots_for(const compute::PackedSequences& sequences, std::size_t length) {
  constexpr std::size_t rows_that_fill_a_gpu = 4096;
  const std::size_t rows = std::bit_ceil(std::min(sequences.most_rows, rows_that_fill_a_gpu));
  return std::clamp<std::size_t>(rows / length, 1,
                                 std::min(sequences.most_sequences, SequenceGroup::most_slots));
}

/// Calls `body(group)` until each sequence of one bucket has been in a group. `group.slots` is the number of
/// slots in use, and at most `most_slots`.
template <class Body>
void for_each_group(const compute::PackedSequences& sequences, const LengthBuckets& buckets,
                    std::size_t bucket, std::size_t most_slots, const Body& body) {
  SequenceGroup group{.length = bucket};
  for (std::size_t index = 0; index < sequences.count(); ++index) {
    if (buckets.bucket_of(sequences.length(index)) != bucket) continue;
    group.first_rows[group.slots] = sequences.host_offsets[index];
    group.lengths[group.slots] = static_cast<std::int32_t>(sequences.length(index));
    if (++group.slots < most_slots) continue;
    body(group);
    group = {.length = bucket};
  }
  if (group.slots != 0) body(group);
}

}  // namespace troupe::gpu
