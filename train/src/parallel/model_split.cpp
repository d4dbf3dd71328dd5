#include "parallel/model_split.hpp"

#include <troupe/train/tensor_split.hpp>

#include <algorithm>
#include <set>

namespace troupe::train {
namespace {

std::size_t block_count(const Layout& layout) { return layout.size() - 2; }

/// The numbers of things that get divided.
std::set<std::size_t> divided_totals(const Layout& layout, SplitMode mode) {
  if (mode == SplitMode::Layer) return {block_count(layout)};
  std::set<std::size_t> totals;
  for (const Layer& layer : layout) {
    for (const Parameter& parameter : layer) {
      if (parameter.kind != Parameter::Kind::Vector) totals.insert(parameter.rows);
    }
  }
  return totals;
}

}  // namespace

ModelSplit::ModelSplit(const Layout& layout, SplitMode mode, std::vector<double> proportions)
    : mode_{mode}, proportions_{std::move(proportions)} {
  std::set<std::size_t> used;
  for (const std::size_t total : divided_totals(layout, mode)) {
    const std::vector<std::size_t> counts = divide_by(proportions_, total);
    for (std::size_t entry = 0; entry < counts.size(); ++entry) {
      if (counts[entry] != 0) used.insert(entry);
    }
  }
  entries_.assign(used.begin(), used.end());
  if (mode == SplitMode::Layer) blocks_ = divide(block_count(layout));
  if (entries_.size() == 1) mode_ = SplitMode::Layer;  // A lone rank holds the model as it is.
}

std::vector<nn::Range> ModelSplit::divide(std::size_t total) const {
  const std::vector<std::size_t> counts = divide_by(proportions_, total);
  std::vector<nn::Range> ranges;
  ranges.reserve(entries_.size());
  std::size_t first = 0;
  for (const std::size_t entry : entries_) {
    ranges.push_back({first, counts[entry]});
    first += counts[entry];
  }
  return ranges;
}

compute::Rank ModelSplit::holder_of(std::size_t layer) const {
  for (std::size_t rank = 0; rank < blocks_.size(); ++rank) {
    if (layer > blocks_[rank].first && layer <= blocks_[rank].first + blocks_[rank].count) return {rank};
  }
  return {0};
}

}  // namespace troupe::train
