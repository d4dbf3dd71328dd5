#pragma once

#include <troupe/compute/ops/paged_attention.hpp>

#include <array>
#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

namespace troupe::train {

using compute::page_tokens;

/// An index into the key-value cache, as a page table holds it.
using Page = std::int32_t;

[[nodiscard]] constexpr std::size_t pages_for(std::size_t tokens) {
  return (tokens + page_tokens - 1) / page_tokens;
}

/// The id of a cached prefix, which is the first few full pages of a sequence. No id is ever used twice.
enum class Prefix : std::uint64_t {};

/// Who uses each page of the cache, and what the full ones hold. A page that nobody uses keeps its content
/// until its room is needed, and the one that has been unused for longest goes first.
class PageAllocator {
 public:
  explicit PageAllocator(std::size_t pages = 0) : size_{pages} {}

  /// The prefix of no tokens. Each adapter has its own, since its keys and values differ.
  [[nodiscard]] static Prefix empty_prefix(std::uint32_t adapter) { return Prefix{adapter}; }

  [[nodiscard]] std::size_t size() const { return size_; }
  /// How many pages nobody uses.
  [[nodiscard]] std::size_t available() const {
    return size_ - entries_.size() + free_.size() + evictable_.size();
  }
  [[nodiscard]] bool is_used(Page page) const { return entry(page).ref_count != 0; }

  /// Needs `available() > 0`.
  [[nodiscard]] Page take();
  /// Adds a user to a page that `find` gave.
  void share(Page page);
  void release(Page page);

  struct Found {
    Page page = 0;
    Prefix prefix{};  ///< That ends with it.
  };
  /// The page that holds a page's worth of `tokens` after `before`.
  [[nodiscard]] std::optional<Found> find(Prefix before, std::span<const std::int32_t> tokens) const;
  /// Says that a page holds them, and returns the prefix that ends with it.
  Prefix publish(Page page, Prefix before, std::span<const std::int32_t> tokens);

 private:
  struct Content {
    Prefix before{};
    std::array<std::int32_t, page_tokens> tokens{};

    auto operator<=>(const Content&) const = default;
  };
  struct Entry {
    std::size_t ref_count = 0;
    std::optional<Content> content;  ///< If `index_` leads to this page.
    std::uint64_t released_at = 0;
  };

  [[nodiscard]] static Content content_of(Prefix before, std::span<const std::int32_t> tokens);
  [[nodiscard]] Entry& entry(Page page) { return entries_[static_cast<std::size_t>(page)]; }
  [[nodiscard]] const Entry& entry(Page page) const { return entries_[static_cast<std::size_t>(page)]; }

  std::size_t size_;
  std::vector<Entry> entries_;  ///< Of the pages that have ever been taken. A CPU has not touched the rest.
  std::vector<Page> free_;      ///< Unused, and with no content.
  std::map<std::uint64_t, Page> evictable_;  ///< Those with content, by when they were released.
  std::map<Content, Found> index_;
  std::uint64_t clock_ = std::uint64_t{1}
                         << 32U;  ///< It also names prefixes, so it starts past the adapters.
};

}  // namespace troupe::train
