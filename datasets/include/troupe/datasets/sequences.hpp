#pragma once

#include <troupe/datasets/tokens.hpp>

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>

namespace troupe::datasets {

struct SequenceOptions {
  std::size_t length = 0;  ///< Sequence i is tokens [i * length, i * length + length], both ends included.
  /// Whether each epoch has its own random order. If false, sequences come in the order of their tokens.
  bool shuffle = true;
  /// Seeds the shuffle: the same seed gives the same orders. Ignored if `shuffle` is false.
  std::uint64_t seed = 1;
};

/// The endless order in which training takes sequences: every one once in an epoch, then the next epoch.
///
/// ORDER-1 (pure): the sequence at a position depends on the number of tokens and the options alone. So any
/// number of readers can divide a batch, and can start anywhere, without talking to each other.
/// ORDER-2 (bounded): a shuffle permutes chunks of about a million tokens, then the sequences within each
/// window of 64 chunks, so a reader needs only one window's blocks at a time.
class SequenceOrder {
 public:
  SequenceOrder(std::uint64_t tokens, const SequenceOptions& options);

  /// Sequences in an epoch. Tokens too few for a last one are left out.
  [[nodiscard]] std::uint64_t size() const { return size_; }
  /// Throws InvalidArgument if there are no sequences.
  [[nodiscard]] std::uint64_t at(std::uint64_t position) const;

 private:
  SequenceOptions options_;
  std::uint64_t size_;
};

/// Positions [first, first + count).
struct PositionRange {
  std::uint64_t first = 0;
  std::uint64_t count = 0;
};

/// One of `readers` consecutive parts of `batch`, which differ in length by at most one.
[[nodiscard]] PositionRange share_of(PositionRange batch, std::size_t reader, std::size_t readers);

/// Reads sequences from their blocks, fetching each when it is first needed. For one thread at a time.
class SequenceReader {
 public:
  SequenceReader(Tokens tokens, const SequenceOptions& options);

  [[nodiscard]] const SequenceOrder& order() const { return order_; }

  /// Fills `inputs` with the sequences at these positions of the order, each without its last token, and
  /// `targets` with the same without their first. Both hold `positions.count * length` tokens.
  void read(PositionRange positions, std::span<std::int32_t> inputs, std::span<std::int32_t> targets);

 private:
  struct HeldBlock {
    TokenColumn column;
    std::uint64_t last_use = 0;
  };

  const TokenColumn& column(std::size_t block);
  void copy(std::uint64_t first, std::span<std::int32_t> tokens);

  Tokens tokens_;
  std::size_t length_;
  SequenceOrder order_;
  std::map<std::size_t, HeldBlock> held_;
  std::uint64_t held_tokens_ = 0;
  std::uint64_t uses_ = 0;
};

}  // namespace troupe::datasets
