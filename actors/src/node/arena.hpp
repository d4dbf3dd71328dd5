#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <map>
#include <optional>

namespace troupe::detail {

/// Hands out page-aligned ranges of the store's memory, lowest first, so that warm pages are reused.
///
/// STORE-1 (no overlap): ranges in use never overlap, and freeing them all leaves one free range.
class Arena {
 public:
  static constexpr std::uint64_t page = 4096;

  explicit Arena(std::uint64_t size) {
    if (size >= page) free_[0] = size / page * page;
  }

  std::optional<std::uint64_t> allocate(std::uint64_t size) {
    size = rounded(size);
    const auto range = std::ranges::find_if(free_, [&](const auto& entry) { return entry.second >= size; });
    if (range == free_.end()) return std::nullopt;
    const auto [offset, length] = *range;
    free_.erase(range);
    if (length > size) free_[offset + size] = length - size;
    return offset;
  }

  void free(std::uint64_t offset, std::uint64_t size) {
    auto range = free_.emplace(offset, rounded(size)).first;
    if (range != free_.begin() && absorb_next(std::prev(range))) range = std::prev(free_.upper_bound(offset));
    absorb_next(range);
  }

 private:
  using Ranges = std::map<std::uint64_t, std::uint64_t>;

  static std::uint64_t rounded(std::uint64_t size) { return (size + page - 1) / page * page; }

  bool absorb_next(Ranges::iterator range) {
    const auto next = std::next(range);
    if (next == free_.end() || range->first + range->second != next->first) return false;
    range->second += next->second;
    free_.erase(next);
    return true;
  }

  Ranges free_;  ///< Offset to length.
};

}  // namespace troupe::detail
