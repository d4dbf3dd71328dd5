// Matrix multiplication in the manner of Goto and van de Geijn. Both operands are packed, as floats, into the
// order in which a tile of registers reads them. A block of `right` stays in the second-level cache, while
// strips of `left` as high as a tile pass through the first.

#include "cpu/gemm.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "cpu/highway_targets.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/gemm_kernel.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace troupe::compute::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> floats;
constexpr std::size_t lanes = hn::MaxLanes(floats);
using Vector = hn::Vec<hn::ScalableTag<float>>;

/// A tile's sums fill 12 of 16 vector registers, or 24 of 32.
constexpr std::size_t tile_height = HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_SSE4 ? 6 : 12;
constexpr std::size_t tile_width = 2 * lanes;
constexpr std::size_t line_floats = 16;

constexpr std::size_t most_depth = 288;
constexpr std::size_t strip_floats = tile_height * most_depth;
constexpr std::size_t block_floats = std::size_t{64} << 10U;  ///< Of `right`.
constexpr std::size_t band_height = 96;                       ///< Rows of `left` that are packed at once.
constexpr std::size_t most_height = 16 * band_height;         ///< Rows of `left` that are kept packed.

/// Part of an operand, as it is stored.
template <class Element>
struct Source {
  const Element* data;
  std::size_t stride;

  Source(const MatrixView& view, std::size_t row, std::size_t col)
      : data{static_cast<const Element*>(view.whole.data) + view.first_col +
             (view.is_transposed ? col * view.whole.cols + row : row * view.whole.cols + col)},
        stride{view.whole.cols} {}

  [[nodiscard]] const Element* line(std::size_t index) const { return data + index * stride; }

  /// Starts fetching a line that lies where the processor would not guess.
  void prefetch(std::size_t index, std::size_t count) const {
    for (std::size_t at = 0; at < count; at += 64 / sizeof(Element))
      __builtin_prefetch(line(index) + at, 0, 2);
  }
};

HWY_INLINE float as_float(float value) { return value; }
HWY_INLINE float as_float(BFloat16 value) { return value.value(); }

template <class Tag>
HWY_INLINE auto load_floats(Tag tag, const float* from) {
  return hn::LoadU(tag, from);
}

template <class Tag>
HWY_INLINE auto load_floats(Tag tag, const BFloat16* from) {
  const auto bits = hn::LoadU(hn::Rebind<std::uint16_t, Tag>{}, &from->bits);
  return hn::BitCast(tag, hn::ShiftLeft<16>(hn::PromoteTo(hn::RebindToUnsigned<Tag>{}, bits)));
}

template <class Element>
HWY_INLINE void copy_floats(const Element* from, float* to, std::size_t count) {
  std::size_t at = 0;
  for (; at + lanes <= count; at += lanes) hn::StoreU(load_floats(floats, from + at), floats, to + at);
  for (; at < count; ++at) to[at] = as_float(from[at]);
}

/// Copies 4 lines of `source` to 4 neighbouring columns of a panel.
template <class Element>
HWY_INLINE void transpose_four(const Source<Element>& source, std::size_t first, std::size_t depth,
                               float* to) {
  std::size_t k = 0;
#if HWY_TARGET != HWY_SCALAR
  const hn::FixedTag<float, 4> four;
  for (; k + 4 <= depth; k += 4) {
    const auto line = [&](std::size_t index)
                          HWY_ATTR { return load_floats(four, source.line(first + index) + k); };
    const auto even_low = hn::InterleaveLower(four, line(0), line(2));
    const auto odd_low = hn::InterleaveLower(four, line(1), line(3));
    const auto even_high = hn::InterleaveUpper(four, line(0), line(2));
    const auto odd_high = hn::InterleaveUpper(four, line(1), line(3));
    hn::StoreU(hn::InterleaveLower(four, even_low, odd_low), four, to + k * tile_width);
    hn::StoreU(hn::InterleaveUpper(four, even_low, odd_low), four, to + (k + 1) * tile_width);
    hn::StoreU(hn::InterleaveLower(four, even_high, odd_high), four, to + (k + 2) * tile_width);
    hn::StoreU(hn::InterleaveUpper(four, even_high, odd_high), four, to + (k + 3) * tile_width);
  }
#endif
  for (; k < depth; ++k) {
    for (std::size_t index = 0; index < 4; ++index)
      to[k * tile_width + index] = as_float(source.line(first + index)[k]);
  }
}

/// One tile of the output, and the packed operands whose product it gets.
struct Tile {
  const float* left = nullptr;
  const float* right = nullptr;
  std::size_t depth = 0;
  float* output = nullptr;
  std::size_t stride = 0;
  float scale = 1;
  bool accumulate = false;
};

/// A strip of `left` is packed as it was stored: row by row, or if it is transposed, column by column.
template <bool Transposed, std::size_t Vectors>
HWY_NOINLINE void multiply_tile(const Tile& tile) {
  std::array<Vector, tile_height * Vectors> sums;
#pragma GCC unroll 24
  for (std::size_t i = 0; i < sums.size(); ++i) sums[i] = hn::Zero(floats);
  const float* left = tile.left;
  const float* const end = tile.right + tile.depth * tile_width;
#pragma GCC unroll 4
  for (const float* right = tile.right; right != end; right += tile_width) {
    const std::array<Vector, 2> columns{hn::Load(floats, right), hn::Load(floats, right + lanes)};
#pragma GCC unroll 12
    for (std::size_t row = 0; row < tile_height; ++row) {
      const Vector factor = hn::Set(floats, left[Transposed ? row : row * most_depth]);
#pragma GCC unroll 2
      for (std::size_t v = 0; v < Vectors; ++v)
        sums[row * Vectors + v] = hn::MulAdd(factor, columns[v], sums[row * Vectors + v]);
    }
    left += Transposed ? tile_height : 1;
  }
  const Vector scale = hn::Set(floats, tile.scale);
  const Tile place = tile;  // A copy that no store can alias.
#pragma GCC unroll 24
  for (std::size_t i = 0; i < sums.size(); ++i) {
    float* output = place.output + i / Vectors * place.stride + i % Vectors * lanes;
    hn::StoreU(hn::MulAdd(sums[i], scale, place.accumulate ? hn::LoadU(floats, output) : hn::Zero(floats)),
               floats, output);
  }
}

/// For a tile that may hang over the edge of the output.
template <bool Transposed>
void multiply_edge_tile(const Tile& tile, std::size_t rows, std::size_t cols) {
  const auto multiply = cols <= lanes ? multiply_tile<Transposed, 1> : multiply_tile<Transposed, 2>;
  if (rows == tile_height && cols % lanes == 0) {
    multiply(tile);
    return;
  }
  std::array<float, tile_height * tile_width> whole{};
  for (std::size_t row = 0; row < rows && tile.accumulate; ++row)
    copy_floats(tile.output + row * tile.stride, &whole[row * tile_width], cols);
  multiply({tile.left, tile.right, tile.depth, whole.data(), tile_width, tile.scale, true});
  for (std::size_t row = 0; row < rows; ++row)
    copy_floats(&whole[row * tile_width], tile.output + row * tile.stride, cols);
}

class PackedGemm {
 public:
  PackedGemm(const Gemm& gemm, float* scratch)
      : gemm_{gemm}, block_{scratch}, strips_{scratch + block_floats} {}

  void run(const GemmPart& part) {
    const std::size_t total_depth = gemm_.left.cols();
    const std::size_t even_depth = even_part(total_depth, most_depth, line_floats);
    const std::size_t height = even_part(part.end_row - part.first_row, most_height, band_height);
    const std::size_t width = even_part(part.end_col - part.first_col,
                                        block_floats / even_depth / tile_width * tile_width, tile_width);
    for (std::size_t row = part.first_row; row < part.end_row; row += height) {
      for (step_ = 0; step_ < total_depth; step_ += even_depth) {
        depth_ = std::min(even_depth, total_depth - step_);
        for (col_ = part.first_col; col_ < part.end_col; col_ += width) {
          cols_ = std::min(width, part.end_col - col_);
          multiply_block(row, std::min(row + height, part.end_row), col_ == part.first_col,
                         col_ + width < part.end_col);
        }
      }
    }
  }

 private:
  /// The size of the fewest equal parts of at most `most`, as a multiple of `unit`.
  static std::size_t even_part(std::size_t size, std::size_t most, std::size_t unit) {
    const std::size_t parts = (size + most - 1) / most;
    return round_up((size + parts - 1) / parts, unit);
  }

  /// The first block of columns packs the rows of `left`, and keeps them if more blocks follow.
  void multiply_block(std::size_t first_row, std::size_t end_row, bool first, bool more) const {
    if (gemm_.right.whole.type == DType::F32) {
      pack_right<float>();
    } else {
      pack_right<BFloat16>();
    }
    for (std::size_t row = first_row; row < end_row; row += band_height) {
      const std::size_t rows = std::min(band_height, end_row - row);
      float* band = first && !more ? strips_ : strips_ + (row - first_row) * most_depth;
      if (first && gemm_.left.whole.type == DType::F32) pack_left<float>(row, rows, band);
      if (first && gemm_.left.whole.type == DType::BF16) pack_left<BFloat16>(row, rows, band);
      for (std::size_t done = 0; done < rows; done += tile_height) {
        const float* strip = band + done * most_depth;
        if (gemm_.left.is_transposed) {
          multiply_strip<true>(strip, row + done, std::min(tile_height, rows - done));
        } else {
          multiply_strip<false>(strip, row + done, std::min(tile_height, rows - done));
        }
      }
    }
  }

  /// Into panels as wide as a tile, each row by row.
  template <class Element>
  void pack_right() const {
    const Source<Element> source{gemm_.right, step_, col_};
    const std::size_t whole = cols_ / tile_width * tile_width;
    if (whole < cols_) std::fill_n(block_ + whole * depth_, tile_width * depth_, 0.0F);
    if (gemm_.right.is_transposed) {
      pack_transposed_right(source);
      return;
    }
    for (std::size_t k = 0; k < depth_; ++k) {
      source.prefetch(std::min(k + 4, depth_ - 1), cols_);
      float* to = block_ + k * tile_width;
      for (std::size_t col = 0; col < whole; col += tile_width)
        copy_floats(source.line(k) + col, to + col * depth_, tile_width);
      copy_floats(source.line(k) + whole, to + whole * depth_, cols_ - whole);
    }
  }

  template <class Element>
  void pack_transposed_right(const Source<Element>& source) const {
    const auto column = [&](std::size_t col) {
      return block_ + col / tile_width * tile_width * depth_ + col % tile_width;
    };
    std::size_t col = 0;
    for (; tile_width % 4 == 0 && col + 4 <= cols_; col += 4) {
      for (std::size_t next = col + 4; next < std::min(col + 8, cols_); ++next) source.prefetch(next, depth_);
      transpose_four(source, col, depth_, column(col));
    }
    for (; col < cols_; ++col) {
      for (std::size_t k = 0; k < depth_; ++k) column(col)[k * tile_width] = as_float(source.line(col)[k]);
    }
  }

  template <class Element>
  void pack_left(std::size_t first_row, std::size_t rows, float* band) const {
    const Source<Element> source{gemm_.left, first_row, step_};
    const std::size_t whole = rows / tile_height * tile_height;
    if (whole < rows) std::fill_n(band + whole * most_depth, strip_floats, 0.0F);
    if (!gemm_.left.is_transposed) {
      for (std::size_t row = 0; row < rows; ++row) {
        source.prefetch(std::min(row + 4, rows - 1), depth_);
        copy_floats(source.line(row), band + row * most_depth, depth_);
      }
      return;
    }
    for (std::size_t k = 0; k < depth_; ++k) {
      source.prefetch(std::min(k + 12, depth_ - 1), rows);
      float* to = band + k * tile_height;
      for (std::size_t row = 0; row < whole; row += tile_height)
        copy_strip_column(source.line(k) + row, to + row * most_depth);
      copy_floats(source.line(k) + whole, to + whole * most_depth, rows - whole);
    }
  }

  static HWY_INLINE void copy_strip_column(const float* from, float* to) {
    std::memcpy(to, from, tile_height * sizeof(float));
  }
  static HWY_INLINE void copy_strip_column(const BFloat16* from, float* to) {
    copy_floats(from, to, tile_height);
  }

  template <bool Transposed>
  void multiply_strip(const float* strip, std::size_t row, std::size_t rows) const {
    const MatrixView& output = gemm_.output;
    Tile tile{.left = strip,
              .depth = depth_,
              .stride = output.whole.cols,
              .scale = gemm_.scale,
              .accumulate = gemm_.accumulate || step_ > 0};
    const float* next_strip = strip + strip_floats;
    for (std::size_t col = 0; col < cols_; col += tile_width) {
      tile.right = block_ + col * depth_;
      tile.output = row_of(output.whole, row) + output.first_col + col_ + col;
      // The tile's own output, and a part of the next strip, arrive while its sums are taken.
      for (std::size_t i = 0; i < rows; ++i) prefetch_tile_row(tile.output + i * tile.stride);
      for (std::size_t i = 0; i < 2 * tile_height && next_strip < strip + 2 * strip_floats;
           ++i, next_strip += line_floats)
        __builtin_prefetch(next_strip, 0, 2);
      multiply_edge_tile<Transposed>(tile, rows, std::min(tile_width, cols_ - col));
    }
    if (!gemm_.epilogue || step_ + depth_ < gemm_.left.cols()) return;
    for (std::size_t done = row; done < row + rows; ++done) gemm_.epilogue({done, col_, cols_});
  }

  static HWY_INLINE void prefetch_tile_row(const float* tile_row) {
    for (std::size_t at = 0; at < tile_width; at += line_floats) __builtin_prefetch(tile_row + at, 1, 3);
  }

  const Gemm& gemm_;
  float* block_;
  float* strips_;
  // The block of `right` in use.
  std::size_t col_ = 0;
  std::size_t cols_ = 0;
  std::size_t step_ = 0;
  std::size_t depth_ = 0;
};

void multiply_part(const Gemm& gemm, const GemmPart& part, float* scratch) {
  PackedGemm{gemm, scratch}.run(part);
}

const GemmKernel* packed_kernel() {
  // The last strip is there to be prefetched.
  static constexpr GemmKernel kernel{
      tile_height, tile_width, round_up(block_floats + most_height * most_depth + strip_floats, alignment),
      multiply_part};
  return &kernel;
}

}  // namespace
}  // namespace troupe::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::compute {

HWY_EXPORT(packed_kernel);

const GemmKernel& gemm_kernel() { return *HWY_DYNAMIC_DISPATCH(packed_kernel)(); }

}  // namespace troupe::compute
#endif
