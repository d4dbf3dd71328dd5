#pragma once

#include <troupe/datasets/sequences.hpp>

#include "data/examples.hpp"

namespace troupe::train {

/// What a run trains or validates on: running text, or else conversations.
struct Samples {
  datasets::Tokens text;
  Examples examples;

  [[nodiscard]] bool are_examples() const { return examples.counts.rows != 0; }
  [[nodiscard]] std::uint64_t tokens() const { return are_examples() ? examples.counts.tokens : text.size(); }
  /// Of the sequences in an epoch.
  [[nodiscard]] datasets::SequenceOrder order(const datasets::SequenceOptions& options) const;

  MSGPACK_DEFINE(text, examples)
};

inline datasets::SequenceOrder Samples::order(const datasets::SequenceOptions& options) const {
  if (!are_examples()) return {text.size(), options};
  // A shuffle's reach counts tokens, so it goes by the rows' own length and not by the limit.
  const std::uint64_t length = examples.counts.longest;
  return {examples.counts.rows * length + 1, {length, options.shuffle, options.seed}};
}

}  // namespace troupe::train
