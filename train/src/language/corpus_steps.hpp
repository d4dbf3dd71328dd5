#pragma once

// What the ranks of a language model do with a corpus, as the driver calls it.

#include "data/samples.hpp"
#include "trainer/algorithm.hpp"

namespace troupe::train {

struct RankCorpus {
  Samples train;
  Samples validation;
  datasets::SequenceOptions order;  ///< Of the training data. Validation is not shuffled.

  /// Of the sequences, in tokens.
  [[nodiscard]] std::size_t longest() const;

  MSGPACK_DEFINE(train, validation, order.length, order.shuffle, order.seed)
};

void give_corpus(const ModelGroup& model, const RankCorpus& corpus);

/// Gives `loss`, `grad_norm`, `tokens` and `targets`.
[[nodiscard]] Metrics train_on_corpus(const ModelGroup& model, const TrainingStep& step);

/// Over all the validation data. Gives `loss`, `targets` and `sequences`.
[[nodiscard]] Metrics validate_on_corpus(const ModelGroup& model);

/// A sentence about the rows that were too long, or nothing if none was.
[[nodiscard]] std::optional<std::string> truncation_notice(const ExampleCounts& counts,
                                                           std::size_t sequence_length);

}  // namespace troupe::train
