#pragma once

// Attention over pages. Within a page, each head's keys are stored transposed, [width, page_tokens], so that
// one vector holds the same element of several keys. Its values are stored as [page_tokens, width].

#include <troupe/compute/ops/paged_attention.hpp>

#include "cpu/vector_math.hpp"

namespace troupe::compute {

/// The query heads of one row that share a key head.
struct QueryGroup {
  const float* queries = nullptr;
  std::size_t count = 0;
  std::size_t width = 0;
  const PagedCache* cache = nullptr;
  std::size_t head_start = 0;           ///< Where the key head begins within a page, in elements.
  const std::int32_t* pages = nullptr;  ///< The sequence's.
  std::size_t first = 0;                ///< The positions [first, end) are attended to.
  std::size_t end = 0;
  float* scores = nullptr;  ///< Room for `count` rows of `end`, rounded up to whole pages.
  float* output = nullptr;
};

/// Single-threaded. The bits of the output depend on this group and its sequence alone.
void attend_in_pages(const VectorMath& math, const QueryGroup& group);

}  // namespace troupe::compute
