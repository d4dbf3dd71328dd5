#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace troupe::train {

/// The sequences of one pass, one after another with no padding; there may be none.
struct TokenBatch {
  std::vector<std::int32_t> tokens;  ///< The caller keeps them below the vocabulary.
  /// For each token, the one that should follow it. A negative one means that no output is wanted there.
  std::vector<std::int32_t> targets;
  std::vector<std::int32_t> offsets{0};  ///< The first token of each sequence, and then the end of the last.

  /// Both have the same length, of at least 1.
  void add(std::span<const std::int32_t> inputs, std::span<const std::int32_t> next) {
    tokens.insert(tokens.end(), inputs.begin(), inputs.end());
    targets.insert(targets.end(), next.begin(), next.end());
    offsets.push_back(static_cast<std::int32_t>(tokens.size()));
  }

  void clear() {
    tokens.clear();
    targets.clear();
    offsets.resize(1);
  }

  /// Each token's position in its own sequence.
  void list_positions(std::vector<std::int32_t>& positions) const {
    positions.clear();
    for (std::size_t sequence = 1; sequence < offsets.size(); ++sequence) {
      for (std::int32_t at = 0; at < offsets[sequence] - offsets[sequence - 1]; ++at) positions.push_back(at);
    }
  }
};

}  // namespace troupe::train
