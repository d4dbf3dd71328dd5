// The matrix multiplications of VectorMath, which pack neither operand.

// Highway includes this file once for each instruction set, and flips HWY_TARGET_TOGGLE in between.
#if defined(TROUPE_SMALL_GEMM_INL_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef TROUPE_SMALL_GEMM_INL_HPP
#undef TROUPE_SMALL_GEMM_INL_HPP
#else
#define TROUPE_SMALL_GEMM_INL_HPP
#endif

#include "cpu/simd_rows_inl.hpp"
#include "cpu/vector_math.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::compute::HWY_NAMESPACE {

/// Computes `Rows` rows and two vectors of columns, with every sum in a register.
template <std::size_t Rows>
HWY_INLINE void multiply_tile(const SmallGemm& gemm, std::size_t row, std::size_t col) {
  const float* a = gemm.a + row * gemm.a_row_stride;
  const float* b = gemm.b + col;
  float* c = gemm.c + row * gemm.c_stride + col;
  std::array<Vector, Rows> left;
  std::array<Vector, Rows> right;
#pragma GCC unroll 6
  for (std::size_t i = 0; i < Rows; ++i) {
    left[i] = gemm.accumulate ? hn::LoadU(floats, c + i * gemm.c_stride) : splat(0);
    right[i] = gemm.accumulate ? hn::LoadU(floats, c + i * gemm.c_stride + lanes) : splat(0);
  }
#pragma GCC unroll 2
  for (std::size_t k = 0; k < gemm.depth; ++k) {
    const Vector b_left = hn::LoadU(floats, b + k * gemm.b_stride);
    const Vector b_right = hn::LoadU(floats, b + k * gemm.b_stride + lanes);
#pragma GCC unroll 6
    for (std::size_t i = 0; i < Rows; ++i) {
      const Vector factor = splat(a[i * gemm.a_row_stride + k * gemm.a_depth_stride]);
      left[i] = hn::MulAdd(factor, b_left, left[i]);
      right[i] = hn::MulAdd(factor, b_right, right[i]);
    }
  }
#pragma GCC unroll 6
  for (std::size_t i = 0; i < Rows; ++i) {
    hn::StoreU(left[i], floats, c + i * gemm.c_stride);
    hn::StoreU(right[i], floats, c + i * gemm.c_stride + lanes);
  }
}

inline void multiply(const SmallGemm& arguments) {
  static_assert(gemm_block % (2 * lanes) == 0);
  const SmallGemm gemm = arguments;  // A copy that no store can alias.
  for (std::size_t col = 0; col < gemm.cols; col += 2 * lanes) {
    std::size_t row = 0;
    for (; tile_rows(gemm.rows - row) == 4; row += 4) multiply_tile<4>(gemm, row, col);
    for (; row < gemm.rows; row += 6) multiply_tile<6>(gemm, row, col);
  }
}

/// The dot products of `Inputs` rows of the input with `Streams` rows of the matrix, `gap` rows apart.
template <std::size_t Inputs, std::size_t Streams, class Element>
HWY_INLINE void multiply_skinny_tile(const SkinnyGemm& gemm, std::size_t row, std::size_t first,
                                     std::size_t gap) {
  const std::size_t depth = gemm.matrix.cols;
  const float* input = gemm.input + row * depth;
  const Element* matrix = static_cast<const Element*>(gemm.matrix.data) + first * depth;
  std::array<Vector, Inputs * Streams> sums;
  sums.fill(splat(0));
  for_each_vector(depth, [&](auto part) HWY_ATTR {
#pragma GCC unroll 4
    for (std::size_t stream = 0; stream < Streams; ++stream) {
      const Vector weights = part.load(matrix + stream * gap * depth);
#pragma GCC unroll 3
      for (std::size_t i = 0; i < Inputs; ++i) {
        sums[i * Streams + stream] =
            hn::MulAdd(part.load(input + i * depth), weights, sums[i * Streams + stream]);
      }
    }
  });
#pragma GCC unroll 12
  for (std::size_t i = 0; i < sums.size(); ++i) {
    gemm.output[(row + i / Streams) * gemm.output_stride + first + i % Streams * gap] = total(sums[i]);
  }
}

template <std::size_t Streams, class Element>
HWY_INLINE void multiply_skinny_rows(const SkinnyGemm& gemm, std::size_t first, std::size_t gap) {
  std::size_t row = 0;
  for (; row + 3 <= gemm.rows; row += 3) multiply_skinny_tile<3, Streams, Element>(gemm, row, first, gap);
  for (; row < gemm.rows; ++row) multiply_skinny_tile<1, Streams, Element>(gemm, row, first, gap);
}

/// Memory bandwidth is the limit. So the matrix is read as four sequential streams, which the processor
/// prefetches.
template <class Element>
void multiply_skinny_of(const SkinnyGemm gemm) {
  const std::size_t quarter = gemm.matrix.rows / 4;
  for (std::size_t first = 0; first < quarter; ++first)
    multiply_skinny_rows<4, Element>(gemm, first, quarter);
  for (std::size_t first = 4 * quarter; first < gemm.matrix.rows; ++first) {
    multiply_skinny_rows<1, Element>(gemm, first, 0);
  }
}

inline void multiply_skinny(const SkinnyGemm& gemm) {
  (gemm.matrix.type == DType::F32 ? multiply_skinny_of<float> : multiply_skinny_of<BFloat16>)(gemm);
}

template <class Element>
void weighted_row_sum_of(const Tensor& matrix, const float* weights, float* output) {
  std::fill_n(output, matrix.cols, 0.0F);
  for (std::size_t row = 0; row < matrix.rows; ++row) {
    const Element* values = static_cast<const Element*>(matrix.data) + row * matrix.cols;
    const Vector weight = splat(weights[row]);
    for_each_vector(matrix.cols, [=](auto part) HWY_ATTR {
      part.store(hn::MulAdd(weight, part.load(values), part.load(output)), output);
    });
  }
}

inline void weighted_row_sum(const Tensor& matrix, const float* weights, float* output) {
  (matrix.type == DType::F32 ? weighted_row_sum_of<float> : weighted_row_sum_of<BFloat16>)(matrix, weights,
                                                                                           output);
}

}  // namespace troupe::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
