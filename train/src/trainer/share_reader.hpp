#pragma once

#include <troupe/datasets/sequences.hpp>

#include "data/samples.hpp"
#include "engine.hpp"

#include <cstdint>
#include <vector>

namespace troupe::train {

/// What conversations are padded to. There are few such lengths, because a GPU plans for each.
[[nodiscard]] std::size_t padded_length(std::size_t longest, std::size_t limit);

/// One rank's part of a global batch.
struct Share {
  Batch batch;
  std::size_t inputs = 0;   ///< Over all ranks, padding aside.
  std::size_t targets = 0;  ///< Over all ranks: the tokens that have a loss.
};

/// Reads one rank's shares. A conversation is a sequence of its own, padded as its share's longest is.
class ShareReader {
 public:
  /// `own` says which sequences of each batch this rank takes. A short batch may lack some of them.
  ShareReader(const Samples& samples, const datasets::SequenceOptions& options, datasets::PositionRange own);

  [[nodiscard]] std::uint64_t sequences() const { return order_.size(); }

  /// Valid until the next call.
  [[nodiscard]] Share read(datasets::PositionRange batch);

 private:
  [[nodiscard]] Share read_conversations(datasets::PositionRange batch, datasets::PositionRange own);

  bool are_examples_;
  std::size_t length_;
  datasets::PositionRange own_;
  datasets::SequenceOrder order_;
  datasets::SequenceReader text_;
  ExampleReader examples_;
  std::vector<std::int32_t> inputs_;
  std::vector<std::int32_t> targets_;
};

}  // namespace troupe::train
