#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

namespace troupe::train {

/// The rules of byte-pair encoding: which neighbouring tokens join into which, best first.
class Merges {
 public:
  /// Ranks after every rule added so far.
  void add(std::int32_t left, std::int32_t right, std::int32_t joined);
  [[nodiscard]] bool empty() const { return rules_.empty(); }

  /// Applies the best rule that fits, leftmost first, until none does. Takes n log n time.
  void apply(std::vector<std::int32_t>& word) const;

 private:
  struct Rule {
    std::size_t rank;
    std::int32_t joined;
  };

  [[nodiscard]] const Rule* find(std::int32_t left, std::int32_t right) const;

  std::unordered_map<std::uint64_t, Rule> rules_;
  std::size_t added_ = 0;
};

}  // namespace troupe::train
