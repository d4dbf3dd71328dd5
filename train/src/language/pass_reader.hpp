#pragma once

#include "data/samples.hpp"
#include "engine/pass_plan.hpp"
#include "engine/token_batch.hpp"

namespace troupe::train {

/// One rank's part of a global batch.
struct RankBatch {
  std::vector<TokenBatch> passes;
  std::size_t tokens = 0;   ///< Over all ranks.
  std::size_t targets = 0;  ///< Over all ranks: the tokens that have a loss.
};

/// Reads one data rank's passes. A conversation is a sequence of its own.
class PassReader {
 public:
  PassReader(const Samples& samples, const datasets::SequenceOptions& options, BatchPartition partition,
             std::size_t rank);

  [[nodiscard]] std::uint64_t sequences() const { return order_.size(); }

  /// Valid until the next call.
  [[nodiscard]] const RankBatch& read(datasets::PositionRange batch);

 private:
  /// Into `inputs_` and `targets_`.
  void read_sequence(std::uint64_t position);

  bool are_examples_;
  std::size_t length_;
  BatchPartition partition_;
  std::size_t rank_;
  datasets::SequenceOrder order_;
  datasets::SequenceReader text_;
  ExampleReader examples_;
  RankBatch batch_;
  std::vector<std::int32_t> inputs_;
  std::vector<std::int32_t> targets_;
};

}  // namespace troupe::train
