#include "cpu/page_math.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "cpu/highway_targets.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/page_math.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace troupe::compute::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// A tile has up to 3 queries and this many vectors, whose sums fill 12 registers.
constexpr std::size_t tile_vectors = 4;

template <class Tag>
HWY_INLINE auto load_widened(Tag tag, const float* from) {
  return hn::LoadU(tag, from);
}

template <class Tag>
HWY_INLINE auto load_widened(Tag tag, const BFloat16* from) {
  const auto bits = hn::LoadU(hn::Rebind<std::uint16_t, Tag>{}, &from->bits);
  return hn::BitCast(tag, hn::ShiftLeft<16>(hn::PromoteTo(hn::RebindToUnsigned<Tag>{}, bits)));
}

/// The work for `Queries` neighbouring queries of a group.
template <class Element, std::size_t Queries>
class QueryTile {
 public:
  QueryTile(const QueryGroup& group, std::size_t first_query)
      : group_{group},
        stride_{round_up(group.end, page_tokens)},
        queries_{group.queries + first_query * group.width},
        scores_{group.scores + first_query * stride_},
        output_{group.output + first_query * group.width} {}

  void attend(const VectorMath& math) const {
    const std::size_t seen = group_.end - group_.first;
    for (std::size_t at = group_.first / lanes * lanes; at < group_.end; at += tile_vectors * lanes)
      score(at);
    std::array<float, Queries> sums{};
    for (std::size_t query = 0; query < Queries; ++query) {
      float* scores = scores_ + query * stride_ + group_.first;
      sums[query] = math.exponentials(scores, math.maximum(scores, seen), scores, seen);
    }
    std::size_t col = 0;
    for (; col + tile_vectors * lanes <= group_.width; col += tile_vectors * lanes)
      mix_values<tile_vectors>(Floats{}, col, sums);
    for (; col + lanes <= group_.width; col += lanes) mix_values<1>(Floats{}, col, sums);
    for (; col < group_.width; ++col) mix_values<1>(hn::CappedTag<float, 1>{}, col, sums);
  }

 private:
  using Floats = hn::ScalableTag<float>;
  static constexpr std::size_t lanes = hn::MaxLanes(Floats{});
  static_assert(page_tokens % lanes == 0);

  [[nodiscard]] const Element* head_in(const Tensor& table, std::size_t position) const {
    const auto page = static_cast<std::size_t>(group_.pages[position / page_tokens]);
    return static_cast<const Element*>(table.data) + page * table.cols + group_.head_start;
  }

  /// Scores the positions of `tile_vectors` vectors. Those past the end repeat the last vector.
  HWY_NOINLINE void score(std::size_t first) const {
    const Floats floats;
    const std::size_t width = group_.width;
    std::array<std::size_t, tile_vectors> starts{};
    std::array<const Element*, tile_vectors> keys{};
    std::array<const Element*, tile_vectors> values{};
    for (std::size_t v = 0; v < tile_vectors; ++v) {
      starts[v] = std::min(first + v * lanes, (group_.end - 1) / lanes * lanes);
      keys[v] = head_in(group_.cache->keys, starts[v]) + starts[v] % page_tokens;
      values[v] = head_in(group_.cache->values, starts[v]);
    }
    std::array<hn::Vec<Floats>, Queries * tile_vectors> sums;
#pragma GCC unroll 12
    for (std::size_t i = 0; i < sums.size(); ++i) sums[i] = hn::Zero(floats);
    for (std::size_t element = 0; element < width; ++element) {
#pragma GCC unroll 4
      for (std::size_t v = 0; v < tile_vectors; ++v) {
        const auto key = load_widened(floats, keys[v] + element * page_tokens);
        __builtin_prefetch(values[v] + element * page_tokens, 0, 2);
#pragma GCC unroll 3
        for (std::size_t query = 0; query < Queries; ++query) {
          auto& sum = sums[query * tile_vectors + v];
          sum = hn::MulAdd(hn::Set(floats, queries_[query * width + element]), key, sum);
        }
      }
    }
    const auto scale = hn::Set(floats, 1 / std::sqrt(static_cast<float>(width)));
#pragma GCC unroll 12
    for (std::size_t i = 0; i < sums.size(); ++i)
      hn::StoreU(sums[i] * scale, floats, scores_ + i / tile_vectors * stride_ + starts[i % tile_vectors]);
  }

  /// Writes `Vectors` vectors of each query's output, from `col` on.
  template <std::size_t Vectors, class Tag>
  HWY_NOINLINE void mix_values(Tag tag, std::size_t col, const std::array<float, Queries>& totals) const {
    const std::size_t width = group_.width;
    std::array<hn::Vec<Tag>, Queries * Vectors> sums;
#pragma GCC unroll 12
    for (std::size_t i = 0; i < sums.size(); ++i) sums[i] = hn::Zero(tag);
    for (std::size_t at = group_.first; at < group_.end;) {
      const std::size_t page_end = std::min(round_up(at + 1, page_tokens), group_.end);
      const Element* row = head_in(group_.cache->values, at) + at % page_tokens * width + col;
      for (; at < page_end; ++at, row += width) {
#pragma GCC unroll 4
        for (std::size_t v = 0; v < Vectors; ++v) {
          const auto value = load_widened(tag, row + v * lanes);
#pragma GCC unroll 3
          for (std::size_t query = 0; query < Queries; ++query) {
            auto& sum = sums[query * Vectors + v];
            sum = hn::MulAdd(hn::Set(tag, scores_[query * stride_ + at]), value, sum);
          }
        }
      }
    }
#pragma GCC unroll 12
    for (std::size_t i = 0; i < sums.size(); ++i) {
      hn::StoreU(sums[i] * hn::Set(tag, 1 / totals[i / Vectors]), tag,
                 output_ + i / Vectors * width + col + i % Vectors * lanes);
    }
  }

  const QueryGroup& group_;
  std::size_t stride_;
  const float* queries_;
  float* scores_;
  float* output_;
};

template <class Element>
void attend_with_elements(const VectorMath& math, const QueryGroup& group) {
  std::size_t query = 0;
  for (; query + 3 <= group.count && group.count - query != 4; query += 3)
    QueryTile<Element, 3>{group, query}.attend(math);
  for (; query + 2 <= group.count; query += 2) QueryTile<Element, 2>{group, query}.attend(math);
  if (query < group.count) QueryTile<Element, 1>{group, query}.attend(math);
}

void attend_with_vectors(const VectorMath& math, const QueryGroup& group) {
  if (group.cache->keys.type == DType::F32) {
    attend_with_elements<float>(math, group);
  } else {
    attend_with_elements<BFloat16>(math, group);
  }
}

}  // namespace
}  // namespace troupe::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::compute {

HWY_EXPORT(attend_with_vectors);

void attend_in_pages(const VectorMath& math, const QueryGroup& group) {
  HWY_DYNAMIC_DISPATCH(attend_with_vectors)(math, group);
}

}  // namespace troupe::compute
#endif
