#pragma once

#include "cpu/vector_math.hpp"

#include <array>
#include <optional>

namespace troupe::compute {

/// A short piece of an F32 or BF16 tensor, as floats. F32 is used where it lies.
class StagedFloats {  // NOLINT(cppcoreguidelines-pro-type-member-init): `load` fills the copy.
 public:
  static constexpr std::size_t most = 2048;

  [[nodiscard]] float* load(const VectorMath& math, const Tensor& piece) {
    piece_ = piece;
    if (piece.type == DType::F32) return static_cast<float*>(piece.data);
    math.convert(piece, copy());
    return floats_.data();
  }

  /// Writes changes back, rounding stochastically if there is `noise`.
  void store(const VectorMath& math, std::optional<RoundingNoise> noise) {
    if (piece_.type == DType::F32) return;
    if (noise) {
      math.round_stochastically(floats_.data(), piece_.elements<BFloat16>(), *noise);
    } else {
      math.convert(copy(), piece_);
    }
  }

 private:
  [[nodiscard]] Tensor copy() { return {floats_.data(), DType::F32, 1, piece_.size()}; }

  Tensor piece_;
  std::array<float, most> floats_;
};

}  // namespace troupe::compute
