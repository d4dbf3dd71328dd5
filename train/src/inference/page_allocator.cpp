#include "inference/page_allocator.hpp"

#include <algorithm>

namespace troupe::train {

PageAllocator::Content PageAllocator::content_of(Prefix before, std::span<const std::int32_t> tokens) {
  Content content{before};
  std::ranges::copy(tokens.first(page_tokens), content.tokens.begin());
  return content;
}

Page PageAllocator::take() {
  Page page = 0;
  if (!free_.empty()) {
    page = free_.back();
    free_.pop_back();
  } else if (entries_.size() < size_) {
    page = static_cast<Page>(entries_.size());
    entries_.emplace_back();
  } else {
    page = evictable_.extract(evictable_.begin()).mapped();
    if (const std::optional<Content>& content = entry(page).content) index_.erase(*content);
  }
  entry(page) = {.ref_count = 1};
  return page;
}

void PageAllocator::share(Page page) {
  if (entry(page).ref_count++ == 0) evictable_.erase(entry(page).released_at);
}

void PageAllocator::release(Page page) {
  Entry& released = entry(page);
  if (--released.ref_count != 0) return;
  if (released.content) {
    released.released_at = ++clock_;
    evictable_[clock_] = page;
  } else {
    free_.push_back(page);
  }
}

std::optional<PageAllocator::Found> PageAllocator::find(Prefix before,
                                                        std::span<const std::int32_t> tokens) const {
  const auto found = index_.find(content_of(before, tokens));
  if (found == index_.end()) return std::nullopt;
  return found->second;
}

Prefix PageAllocator::publish(Page page, Prefix before, std::span<const std::int32_t> tokens) {
  // If another page holds the same, that one stays in the index.
  const auto [place, added] = index_.try_emplace(content_of(before, tokens), Found{page, Prefix{++clock_}});
  if (added) entry(page).content = place->first;
  return place->second.prefix;
}

}  // namespace troupe::train
