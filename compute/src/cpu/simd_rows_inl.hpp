// Walks a row of F32 or BF16 numbers one SIMD vector at a time.

// Highway includes this file once for each instruction set, and flips HWY_TARGET_TOGGLE in between.
#if defined(TROUPE_SIMD_ROWS_INL_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef TROUPE_SIMD_ROWS_INL_HPP
#undef TROUPE_SIMD_ROWS_INL_HPP
#else
#define TROUPE_SIMD_ROWS_INL_HPP
#endif

#include <troupe/compute/tensor.hpp>

#include <hwy/highway.h>

#include <algorithm>
#include <array>

HWY_BEFORE_NAMESPACE();
namespace troupe::compute::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> floats;
constexpr std::size_t lanes = hn::MaxLanes(floats);
using Vector = hn::Vec<hn::ScalableTag<float>>;

HWY_INLINE Vector splat(float value) { return hn::Set(floats, value); }
HWY_INLINE float total(Vector values) { return hn::GetLane(hn::SumOfLanes(floats, values)); }

constexpr hn::RebindToUnsigned<decltype(floats)> integers;
using Bits = hn::Vec<hn::RebindToUnsigned<decltype(floats)>>;

HWY_INLINE Bits splat_bits(std::uint32_t bits) { return hn::Set(integers, bits); }

/// The bits of `values` as BFloat16, given what to add to the 16 bits that are cut off. A NaN stays a NaN.
HWY_INLINE Bits to_bf16(Vector values, Bits rounding) {
  const Bits bits = hn::BitCast(integers, values);
  const auto is_nan = hn::RebindMask(integers, hn::IsNaN(values));
  return hn::ShiftRight<16>(hn::IfThenElse(is_nan, hn::Or(bits, splat_bits(0x40'0000U)), bits + rounding));
}

/// To nearest, with ties to even.
HWY_INLINE Bits to_bf16(Vector values) {
  return to_bf16(values, splat_bits(0x7FFFU) +
                             hn::And(hn::ShiftRight<16>(hn::BitCast(integers, values)), splat_bits(1)));
}

/// One vector's worth of a row.
struct WholeVector {
  std::size_t at;

  [[nodiscard]] HWY_INLINE Vector load(const float* row, float /*filler*/ = 0) const {
    return hn::LoadU(floats, row + at);
  }
  [[nodiscard]] HWY_INLINE Vector load(const BFloat16* row) const {
    const hn::Rebind<std::uint16_t, decltype(floats)> halves;
    const auto bits = hn::LoadU(halves, &row[at].bits);
    return hn::BitCast(floats, hn::ShiftLeft<16>(hn::PromoteTo(integers, bits)));
  }
  HWY_INLINE void store(Vector values, float* row) const { hn::StoreU(values, floats, row + at); }
  HWY_INLINE void store(Bits rounded, BFloat16* row) const {
    const hn::Rebind<std::uint16_t, decltype(floats)> halves;
    hn::StoreU(hn::DemoteTo(halves, hn::BitCast(hn::RebindToSigned<decltype(floats)>{}, rounded)), halves,
               &row[at].bits);
  }
};

/// The end of a row, too short for a vector. Loads are filled up with `filler`.
struct PartVector {
  std::size_t at;
  std::size_t count;

  [[nodiscard]] HWY_INLINE Vector load(const float* row, float filler = 0) const {
    std::array<float, lanes> copy{};
    copy.fill(filler);
    std::copy_n(row + at, count, copy.data());
    return hn::LoadU(floats, copy.data());
  }
  [[nodiscard]] HWY_INLINE Vector load(const BFloat16* row) const {
    std::array<BFloat16, lanes> copy{};
    std::copy_n(row + at, count, copy.data());
    return WholeVector{0}.load(copy.data());
  }
  HWY_INLINE void store(Vector values, float* row) const {
    std::array<float, lanes> copy{};
    hn::StoreU(values, floats, copy.data());
    std::copy_n(copy.data(), count, row + at);
  }
  HWY_INLINE void store(Bits rounded, BFloat16* row) const {
    std::array<BFloat16, lanes> copy{};
    WholeVector{0}.store(rounded, copy.data());
    std::copy_n(copy.data(), count, row + at);
  }
};

template <class Body>
HWY_INLINE void for_each_vector(std::size_t size, const Body& body) {
  std::size_t at = 0;
  for (; at + lanes <= size; at += lanes) body(WholeVector{at});
  if (at < size) body(PartVector{at, size - at});
}

}  // namespace troupe::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
