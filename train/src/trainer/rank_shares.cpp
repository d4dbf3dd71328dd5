#include "trainer/rank_shares.hpp"

#include <troupe/datasets/sequences.hpp>
#include <troupe/train/tensor_split.hpp>

namespace troupe::train {

std::vector<std::size_t> split_entries(const RunConfig& run) {
  std::vector<std::size_t> entries;
  for (std::size_t entry = 0; entry < run.tensor_split.size(); ++entry) {
    if (run.tensor_split[entry] > 0) entries.push_back(entry);
  }
  return entries;
}

std::vector<std::size_t> batch_shares(const RunConfig& run) {
  if (run.tensor_split.empty()) {
    std::vector<std::size_t> shares(run.workers / run.tensor_parallel);
    for (std::size_t rank = 0; rank < shares.size(); ++rank)
      shares[rank] = datasets::share_of({0, run.batch}, rank, shares.size()).count;
    return shares;
  }
  const std::vector<std::size_t> counts = divide_by(run.tensor_split, run.batch);
  std::vector<std::size_t> shares = split_entries(run);
  for (std::size_t& share : shares) share = counts[share];
  return shares;
}

}  // namespace troupe::train
