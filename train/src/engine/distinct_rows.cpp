#include "engine/distinct_rows.hpp"

#include <map>

namespace troupe::train {

DistinctRows::DistinctRows(const TokenBatch& batch) : of_row(batch.tokens.size()) {
  std::map<std::pair<std::int32_t, std::int32_t>, std::int32_t> by_previous_and_token;
  for (std::size_t sequence = 1; sequence < batch.offsets.size(); ++sequence) {
    std::int32_t previous = -1;
    for (std::int32_t row = batch.offsets[sequence - 1]; row < batch.offsets[sequence]; ++row) {
      const auto at = static_cast<std::size_t>(row);
      const auto [found, is_new] = by_previous_and_token.try_emplace(
          {previous, batch.tokens[at]}, static_cast<std::int32_t>(firsts.size()));
      if (is_new) firsts.push_back(row);
      previous = found->second;
      of_row[at] = previous;
    }
  }
}

void DistinctRows::keep_firsts(std::vector<std::int32_t>& values) const {
  for (std::size_t row = 0; row < firsts.size(); ++row)
    values[row] = values[static_cast<std::size_t>(firsts[row])];
  values.resize(firsts.size());
}

}  // namespace troupe::train
