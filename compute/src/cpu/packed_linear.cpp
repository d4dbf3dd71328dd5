// Decoding multiplies few rows by matrices that are far larger than the caches. So each panel is read from
// memory once, in order, and is fetched while the panel before it is multiplied.

#include "cpu/packed_linear.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "cpu/highway_targets.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/packed_linear.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace troupe::compute::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> floats;
constexpr hn::RebindToUnsigned<decltype(floats)> words;
constexpr std::size_t lanes = hn::MaxLanes(floats);
using Vector = hn::Vec<hn::ScalableTag<float>>;

constexpr bool is_avx512 = HWY_ARCH_X86 && lanes == 16;
/// A tile's sums fill 12 of 16 vector registers, or 24 of 32.
constexpr std::size_t tile_height = HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_SSE4 ? 6 : 12;
constexpr std::size_t tile_width = 2 * lanes;
/// So many rows of the input are copied at once, and stay in the second-level cache.
constexpr std::size_t block_height = 96;
/// The copy has this many words of each row of a tile, then the next words of each, and so on.
constexpr std::size_t chunk_words = 16;

enum class Arithmetic : std::uint8_t { F32, WidenedBf16, NativeBf16 };

/// How many floats of the input's copy go with one word of the weights.
constexpr std::size_t inputs_per_word(Arithmetic arithmetic) {
  return arithmetic == Arithmetic::WidenedBf16 ? 2 : 1;
}

struct PanelTile {
  const float* input = nullptr;  ///< Its part of the copy.
  const float* weights = nullptr;
  std::size_t depth = 0;  ///< In words.
  float* output = nullptr;
  std::size_t output_stride = 0;
  const char* ahead = nullptr;  ///< This tile's part of the next panel.
  std::size_t ahead_step = 0;   ///< Bytes of it for each word.
};

template <Arithmetic How>
HWY_INLINE Vector add_products(const float* input, Vector weights, Vector sum) {
  if constexpr (How == Arithmetic::F32) {
    return hn::MulAdd(hn::Set(floats, *input), weights, sum);
  } else if constexpr (How == Arithmetic::WidenedBf16) {
    const auto bits = hn::BitCast(words, weights);
    sum = hn::MulAdd(hn::Set(floats, input[0]), hn::BitCast(floats, hn::ShiftLeft<16>(bits)), sum);
    return hn::MulAdd(hn::Set(floats, input[1]),
                      hn::BitCast(floats, hn::And(bits, hn::Set(words, 0xFFFF'0000U))), sum);
  } else {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX3_DL
    // Highway 1.0 has no target with this instruction.
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(weights.raw), "v"(hn::Set(floats, *input).raw));
#endif
    return sum;
  }
}

/// Every sum adds its terms in the order of the words, whatever the tile's height (PACK-1).
template <Arithmetic How, std::size_t Rows>
HWY_NOINLINE void multiply_panel_tile(const PanelTile& given) {
  constexpr std::size_t row_step = chunk_words * inputs_per_word(How);
  const PanelTile tile = given;  // A copy that no store can alias.
  std::array<Vector, 2 * Rows> sums;
#pragma GCC unroll 24
  for (std::size_t i = 0; i < sums.size(); ++i) sums[i] = hn::Zero(floats);
  const float* weights = tile.weights;
  const char* ahead = tile.ahead;
  for (std::size_t first = 0; first < tile.depth; first += chunk_words) {
    const float* input = tile.input + first * Rows * inputs_per_word(How);
    const float* const end = weights + std::min(chunk_words, tile.depth - first) * packed_panel_rows;
    for (; weights != end; weights += packed_panel_rows, input += inputs_per_word(How)) {
      __builtin_prefetch(ahead, 0, 2);
      if constexpr (tile_width == packed_panel_rows) __builtin_prefetch(ahead + 64, 0, 2);
      ahead += tile.ahead_step;
      const Vector left = hn::LoadU(floats, weights);
      const Vector right = hn::LoadU(floats, weights + lanes);
#pragma GCC unroll 12
      for (std::size_t row = 0; row < Rows; ++row) {
        sums[2 * row] = add_products<How>(input + row * row_step, left, sums[2 * row]);
        sums[2 * row + 1] = add_products<How>(input + row * row_step, right, sums[2 * row + 1]);
      }
    }
  }
#pragma GCC unroll 24
  for (std::size_t i = 0; i < sums.size(); ++i)
    hn::StoreU(sums[i], floats, tile.output + i / 2 * tile.output_stride + i % 2 * lanes);
}

/// One row alone waits for memory, which delivers the most to several long runs of reads at once.
constexpr std::size_t panel_vectors = packed_panel_rows / lanes;
constexpr std::size_t read_streams = std::max<std::size_t>(8 / panel_vectors, 1);

/// Multiplies one row by `Streams` panels that lie `apart` panels from each other. Its sums are a tile's.
template <Arithmetic How, std::size_t Streams>
HWY_NOINLINE void multiply_row(const float* input, const float* weights, std::size_t depth, std::size_t apart,
                               float* output) {
  constexpr std::size_t floats_ahead = 256;
  constexpr std::size_t floats_in_line = 16;
  const std::size_t stride = apart * depth * packed_panel_rows;
  std::array<Vector, Streams * panel_vectors> sums;
#pragma GCC unroll 32
  for (std::size_t i = 0; i < sums.size(); ++i) sums[i] = hn::Zero(floats);
  for (std::size_t word = 0; word < depth;
       ++word, weights += packed_panel_rows, input += inputs_per_word(How)) {
#pragma GCC unroll 32
    for (std::size_t i = 0; i < sums.size(); ++i) {
      const float* from = weights + i / panel_vectors * stride + i % panel_vectors * lanes;
      if (i * lanes % floats_in_line == 0) __builtin_prefetch(from + floats_ahead);
      sums[i] = add_products<How>(input, hn::LoadU(floats, from), sums[i]);
    }
  }
#pragma GCC unroll 32
  for (std::size_t i = 0; i < sums.size(); ++i)
    hn::StoreU(sums[i], floats,
               output + i / panel_vectors * apart * packed_panel_rows + i % panel_vectors * lanes);
}

using TileKernel = void (*)(const PanelTile&);

/// By height, from 1.
template <Arithmetic How, std::size_t... Index>
constexpr std::array<TileKernel, tile_height> tile_kernels(std::index_sequence<Index...> /*heights*/) {
  return {multiply_panel_tile<How, Index + 1>...};
}

/// Some rows of the input, divided into tiles of nearly equal heights.
template <Arithmetic How>
class InputBlock {
 public:
  InputBlock(const PackedLinear& linear, Share rows, float* scratch)
      : linear_{linear},
        rows_{rows},
        tiles_{(rows.size() + tile_height - 1) / tile_height},
        depth_{words_in_row(linear.weight)},
        row_floats_{round_up(depth_, chunk_words) * inputs_per_word(How)},
        copy_{scratch} {
    for (std::size_t tile = 0; tile < tiles_; ++tile) {
      for (std::size_t row = 0; row < height_of(tile); ++row) copy_row(tile, row);
    }
  }

  void multiply(Share panels) const {
    if (rows_.size() == 1) {
      const std::size_t apart = panels.size() / read_streams;
      for (std::size_t panel = panels.begin; panel < panels.begin + apart; ++panel)
        multiply_only_row<read_streams>(panel, apart);
      for (std::size_t panel = panels.begin + apart * read_streams; panel < panels.end; ++panel)
        multiply_only_row<1>(panel, 0);
      return;
    }
    for (std::size_t panel = panels.begin; panel < panels.end; ++panel)
      multiply_panel(panel, panel + 1 < panels.end);
  }

 private:
  template <std::size_t Streams>
  void multiply_only_row(std::size_t panel, std::size_t apart) const {
    const std::size_t first_col = panel * packed_panel_rows;
    multiply_row<How, Streams>(copy_, static_cast<const float*>(linear_.weight.data) + first_col * depth_,
                               depth_, apart, row_of(linear_.output, rows_.begin) + first_col);
  }

  void multiply_panel(std::size_t panel, bool more_follow) const {
    static constexpr auto kernels = tile_kernels<How>(std::make_index_sequence<tile_height>{});
    const std::size_t panel_floats = depth_ * packed_panel_rows;
    const float* weights = static_cast<const float*>(linear_.weight.data) + panel * panel_floats;
    const std::size_t calls = tiles_ * packed_panel_rows / tile_width;
    const std::size_t step = more_follow ? (packed_panel_rows * sizeof(float) + calls - 1) / calls : 0;
    const auto* next = reinterpret_cast<const char*>(more_follow ? weights + panel_floats : weights);
    for (std::size_t call = 0; call < calls; ++call) {
      const std::size_t tile = call % tiles_;
      const std::size_t col = call / tiles_ * tile_width;
      kernels[height_of(tile) - 1](
          {copy_ + first_of(tile) * row_floats_, weights + col, depth_,
           row_of(linear_.output, rows_.begin + first_of(tile)) + panel * packed_panel_rows + col,
           linear_.output.cols, next + (more_follow ? panel_floats * sizeof(float) * call / calls : 0),
           step});
    }
  }

  [[nodiscard]] std::size_t first_of(std::size_t tile) const { return rows_.size() * tile / tiles_; }
  [[nodiscard]] std::size_t height_of(std::size_t tile) const { return first_of(tile + 1) - first_of(tile); }

  void copy_row(std::size_t tile, std::size_t row) const {
    constexpr std::size_t chunk = chunk_words * inputs_per_word(How);
    const std::size_t count = depth_ * inputs_per_word(How);
    const std::size_t stride = height_of(tile) * chunk;
    const void* from = linear_.input.slice_rows(rows_.begin + first_of(tile) + row, 1).data;
    float* to = copy_ + first_of(tile) * row_floats_ + row * chunk;
    const auto copy_chunk = [from](std::size_t at, std::size_t size, float* target) HWY_ATTR {
      if constexpr (How == Arithmetic::WidenedBf16) {
        for (std::size_t i = 0; i < size; ++i) target[i] = static_cast<const BFloat16*>(from)[at + i].value();
      } else {
        std::memcpy(target, static_cast<const std::byte*>(from) + at * sizeof(float), size * sizeof(float));
      }
    };
    std::size_t at = 0;
    for (; at + chunk <= count; at += chunk, to += stride) copy_chunk(at, chunk, to);
    copy_chunk(at, count - at, to);
  }

  const PackedLinear& linear_;
  Share rows_;
  std::size_t tiles_;
  std::size_t depth_;
  std::size_t row_floats_;
  float* copy_;
};

template <Arithmetic How>
// NOLINTNEXTLINE(readability-non-const-parameter): the block writes to it.
void multiply_panels_as(const PackedLinear& linear, Share panels, float* scratch) {
  const std::size_t height = linear.input.rows;
  const std::size_t blocks = (height + block_height - 1) / block_height;
  for (std::size_t index = 0; index < blocks; ++index) {
    const Share rows{0, height * index / blocks, height * (index + 1) / blocks};
    const InputBlock<How> block{linear, rows, scratch};
    block.multiply(panels);
    for (std::size_t row = rows.begin; row < rows.end && linear.epilogue; ++row)
      linear.epilogue({row, panels.begin * packed_panel_rows, panels.size() * packed_panel_rows});
  }
}

void multiply_on_threads(CpuContext& cpu, const PackedLinear& linear) {
  auto multiply_panels = linear.weight.type == DType::F32 ? multiply_panels_as<Arithmetic::F32>
                                                          : multiply_panels_as<Arithmetic::WidenedBf16>;
  if constexpr (is_avx512) {
    if (linear.weight.type == DType::BF16 && linear.bf16_instructions)
      multiply_panels = multiply_panels_as<Arithmetic::NativeBf16>;
  }
  const std::size_t per_thread = block_height * round_up(linear.input.cols, 2 * chunk_words);
  const std::span<float> scratch = cpu.scratch.take(per_thread * cpu.threads);
  cpu.parallel_for(linear.weight.rows / packed_panel_rows, [&](Share panels) {
    if (panels.size() != 0) multiply_panels(linear, panels, &scratch[per_thread * panels.thread]);
  });
}

}  // namespace
}  // namespace troupe::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::compute {

HWY_EXPORT(multiply_on_threads);

void multiply_packed(CpuContext& cpu, const PackedLinear& linear) {
  HWY_DYNAMIC_DISPATCH(multiply_on_threads)(cpu, linear);
}

}  // namespace troupe::compute
#endif
