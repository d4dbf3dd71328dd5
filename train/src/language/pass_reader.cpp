#include "language/pass_reader.hpp"

#include <algorithm>
#include <numeric>

namespace troupe::train {

PassReader::PassReader(const Samples& samples, const datasets::SequenceOptions& options,
                       BatchPartition partition, std::size_t rank)
    : are_examples_{samples.are_examples()},
      length_{options.length},
      partition_{std::move(partition)},
      rank_{rank},
      order_{samples.order(options)},
      text_{samples.text, options},
      examples_{samples.examples} {}

void PassReader::read_sequence(std::uint64_t position) {
  if (!are_examples_) {
    inputs_.resize(length_);
    targets_.resize(length_);
    text_.read({position, 1}, inputs_, targets_);
    return;
  }
  const std::span<const std::int32_t> row = examples_.row(order_.at(position));
  inputs_.assign(row.begin(), row.end() - 1);
  targets_.assign(row.begin() + 1, row.end());
  for (std::int32_t& token : inputs_) token = token < 0 ? ~token : token;
}

// Each rank counts the whole batch's tokens, so that neither the plan nor the mean needs an exchange.
const RankBatch& PassReader::read(datasets::PositionRange batch) {
  std::vector<std::size_t> lengths(batch.count, length_);
  batch_.targets = are_examples_ ? 0 : batch.count * length_;
  for (std::size_t item = 0; are_examples_ && item < lengths.size(); ++item) {
    const std::span<const std::int32_t> targets = examples_.row(order_.at(batch.first + item)).subspan(1);
    lengths[item] = targets.size();
    batch_.targets += static_cast<std::size_t>(
        std::ranges::count_if(targets, [](std::int32_t token) { return token >= 0; }));
  }
  batch_.tokens = std::reduce(lengths.begin(), lengths.end());

  const Passes passes = plan_passes(partition_, lengths, rank_);
  batch_.passes.resize(passes.size());
  for (std::size_t pass = 0; pass < passes.size(); ++pass) {
    batch_.passes[pass].clear();
    for (const std::size_t item : passes[pass]) {
      read_sequence(batch.first + item);
      batch_.passes[pass].add(inputs_, targets_);
    }
  }
  return batch_;
}

}  // namespace troupe::train
