// Instrument: train/src/tensor_split.cpp

#include <troupe/train/tensor_split.hpp>

#include "targets.hpp"

#include <algorithm>
#include <numeric>

namespace troupe::fuzz {

void split(std::string_view input) {
  const std::vector<double> proportions = train::parse_tensor_split(input, "--tensor-split");
  insist(!proportions.empty() && proportions.size() <= train::most_split_entries,
         "a split has 1 to 128 entries");
  for (const std::size_t total : {0UL, 1UL, 7UL, 50'257UL, 1UL << 40U}) {
    const std::vector<std::size_t> counts = train::divide_by(proportions, total);
    insist(std::accumulate(counts.begin(), counts.end(), 0UL) == total, "the shares add up");
    for (std::size_t i = 0; i < counts.size(); ++i)
      insist(proportions[i] > 0 || counts[i] == 0, "0 gets nothing");
  }
}

}  // namespace troupe::fuzz
