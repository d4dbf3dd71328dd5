#pragma once

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace troupe::datasets {

/// Steps through the places in a text that hold one of four bytes. It looks at 64 bytes at a time, because
/// such places lie too close together for a call of memchr to pay.
class ByteFinder {
 public:
  ByteFinder(std::string_view text, std::array<char, 4> wanted)
      : text_{text}, wanted_{wanted}, found_{find_in(text.substr(0, width), wanted)} {}

  /// The next place, or the size of the text once there is none.
  [[gnu::always_inline]] std::size_t next() {
    while (found_ == 0) {
      if (text_.size() - window_ <= width) return text_.size();
      window_ += width;
      found_ = find_in({text_.data() + window_, std::min(width, text_.size() - window_)}, wanted_);
    }
    const std::size_t place = window_ + std::countr_zero(found_);
    found_ &= found_ - 1;
    return place;
  }

  /// Goes on from `place`, which may lie behind.
  void seek(std::size_t place) {
    window_ = place;
    found_ = find_in(text_.substr(place, width), wanted_);
  }

 private:
  static constexpr std::size_t width = 64;

  /// A bit for each byte.
  [[nodiscard]] static std::uint64_t find_in(std::string_view bytes, std::array<char, 4> wanted) {
    std::uint64_t found = 0;
#ifdef __SSE2__
    // NOLINTBEGIN(portability-simd-intrinsics)
    if (bytes.size() == width) {
#pragma GCC unroll 4
      for (std::size_t at = 0; at < width; at += sizeof(__m128i)) {
        const __m128i some = _mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes.data() + at));
        const auto equal_to = [&](char byte) { return _mm_cmpeq_epi8(some, _mm_set1_epi8(byte)); };
        const __m128i any = _mm_or_si128(_mm_or_si128(equal_to(wanted[0]), equal_to(wanted[1])),
                                         _mm_or_si128(equal_to(wanted[2]), equal_to(wanted[3])));
        found |= static_cast<std::uint64_t>(_mm_movemask_epi8(any)) << at;
      }
      return found;
    }
    // NOLINTEND(portability-simd-intrinsics)
#endif
    for (std::size_t at = 0; at < bytes.size(); ++at) {
      if (std::ranges::count(wanted, bytes[at]) > 0) found |= std::uint64_t{1} << at;
    }
    return found;
  }

  std::string_view text_;
  std::array<char, 4> wanted_;
  std::size_t window_ = 0;
  std::uint64_t found_;
};

}  // namespace troupe::datasets
