#include "trainer/rank_shares.hpp"

#include <troupe/train/tensor_split.hpp>

#include "config/config_rules.hpp"

namespace troupe::train {

std::vector<std::size_t> split_entries(const RunConfig& run) {
  std::vector<std::size_t> entries;
  for (std::size_t entry = 0; entry < run.tensor_split.size(); ++entry) {
    if (run.tensor_split[entry] > 0) entries.push_back(entry);
  }
  return entries;
}

std::vector<datasets::PositionRange> batch_shares(const RunConfig& run) {
  std::vector<datasets::PositionRange> shares;
  const std::size_t ranks = count_workers(run);
  shares.reserve(ranks);
  if (run.tensor_split.empty()) {
    for (std::size_t rank = 0; rank < ranks; ++rank)
      shares.push_back(datasets::share_of({0, run.batch}, rank, ranks));
    return shares;
  }
  const std::vector<std::size_t> counts = divide_by(run.tensor_split, run.batch);
  std::uint64_t first = 0;
  for (const std::size_t entry : split_entries(run)) {
    shares.push_back({first, counts[entry]});
    first += counts[entry];
  }
  return shares;
}

}  // namespace troupe::train
