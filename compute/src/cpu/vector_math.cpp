#include "cpu/vector_math.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>

#include "cpu/highway_targets.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/vector_math.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace troupe::compute::HWY_NAMESPACE {
namespace {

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
HWY_INLINE Bits narrow(Vector values, Bits rounding) {
  const Bits bits = hn::BitCast(integers, values);
  const auto is_nan = hn::RebindMask(integers, hn::IsNaN(values));
  return hn::ShiftRight<16>(hn::IfThenElse(is_nan, hn::Or(bits, splat_bits(0x40'0000U)), bits + rounding));
}

/// To nearest, with ties to even.
HWY_INLINE Bits narrow(Vector values) {
  return narrow(values, splat_bits(0x7FFFU) +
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
  HWY_INLINE void store(Bits narrowed, BFloat16* row) const {
    const hn::Rebind<std::uint16_t, decltype(floats)> halves;
    hn::StoreU(hn::DemoteTo(halves, hn::BitCast(hn::RebindToSigned<decltype(floats)>{}, narrowed)), halves,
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
  HWY_INLINE void store(Bits narrowed, BFloat16* row) const {
    std::array<BFloat16, lanes> copy{};
    WholeVector{0}.store(narrowed, copy.data());
    std::copy_n(copy.data(), count, row + at);
  }
};

template <class Body>
HWY_INLINE void for_each_vector(std::size_t size, const Body& body) {
  std::size_t at = 0;
  for (; at + lanes <= size; at += lanes) body(WholeVector{at});
  if (at < size) body(PartVector{at, size - at});
}

/// Beyond this, e^x is taken as 0 or cut off, which keeps slow subnormal numbers out of later products.
constexpr float exponent_limit = 60;

/// e^x within 3e-7, relatively, for x up to exponent_limit. Unlike Highway's Exp, it passes NaN on.
HWY_INLINE Vector exponential(Vector x) {
  // Adding 1.5 * 2^23 rounds to an integer n and leaves n + 127, a float's exponent, in the low bits.
  const Vector rounder = splat(12582912.0F + 127);
  const Vector biased = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), rounder);
  const Vector n = biased - rounder;
  // r = x - n * ln 2, in two steps: the first factor has so few bits that its product is exact.
  constexpr float coarse = 355.0F / 512;
  constexpr auto fine = static_cast<float>(std::numbers::ln2 - coarse);
  const Vector r = hn::NegMulAdd(n, splat(fine), hn::NegMulAdd(n, splat(coarse), x));
  Vector series = hn::MulAdd(r, splat(1.0F / 720), splat(1.0F / 120));
  series = hn::MulAdd(r, series, splat(1.0F / 24));
  series = hn::MulAdd(r, series, splat(1.0F / 6));
  series = hn::MulAdd(r, series, splat(0.5F));
  series = hn::MulAdd(r, series, splat(1));
  series = hn::MulAdd(r, series, splat(1));
  const Vector power = hn::BitCast(floats, hn::ShiftLeft<23>(hn::BitCast(integers, biased)));
  return hn::IfThenZeroElse(x < splat(-exponent_limit), series * power);
}

void add(const float* a, const float* b, float* output, std::size_t size) {
  for_each_vector(size, [=](auto part) HWY_ATTR { part.store(part.load(a) + part.load(b), output); });
}

void accumulate(const void* terms, const Tensor& total) {
  if (total.type == DType::F32) {
    auto* sums = static_cast<float*>(total.data);
    add(sums, static_cast<const float*>(terms), sums, total.size());
    return;
  }
  auto* sums = static_cast<BFloat16*>(total.data);
  for_each_vector(total.size(), [=](auto part) HWY_ATTR {
    part.store(narrow(part.load(sums) + part.load(static_cast<const BFloat16*>(terms))), sums);
  });
}

void convert(const Tensor& input, const Tensor& output) {
  const void* from = input.data;
  void* to = output.data;
  if (input.type == output.type) {
    if (input.size() != 0) std::memmove(to, from, input.bytes());
  } else if (input.type == DType::F32) {
    for_each_vector(input.size(), [=](auto part) HWY_ATTR {
      part.store(narrow(part.load(static_cast<const float*>(from))), static_cast<BFloat16*>(to));
    });
  } else {
    for_each_vector(input.size(), [=](auto part) HWY_ATTR {
      part.store(part.load(static_cast<const BFloat16*>(from)), static_cast<float*>(to));
    });
  }
}

/// As `RoundingNoise::round`.
void round_stochastically(const float* input, std::span<BFloat16> output, RoundingNoise noise) {
  for_each_vector(output.size(), [=](auto part) HWY_ATTR {
    Bits bits = hn::Iota(integers, 0) + splat_bits(noise.seed + noise.from(part.at).first);
    bits = hn::Xor(bits, hn::ShiftRight<16>(bits)) * splat_bits(0x85EB'CA6BU);
    bits = hn::Xor(bits, hn::ShiftRight<13>(bits)) * splat_bits(0xC2B2'AE35U);
    part.store(narrow(part.load(input), hn::ShiftRight<16>(bits)), output.data());
  });
}

void rotate_pairs(float* values, const float* cosines, const float* sines, std::size_t half) {
  for_each_vector(half, [=](auto part) HWY_ATTR {
    const Vector x = part.load(values);
    const Vector y = part.load(values + half);
    part.store(hn::NegMulAdd(y, part.load(sines), x * part.load(cosines)), values);
    part.store(hn::MulAdd(x, part.load(sines), y * part.load(cosines)), values + half);
  });
}

void scale(const float* input, float factor, float* output, std::size_t size) {
  for_each_vector(size, [=](auto part) HWY_ATTR { part.store(part.load(input) * splat(factor), output); });
}

float sum(const float* input, std::size_t size) {
  Vector sums = splat(0);
  for_each_vector(size, [&](auto part) HWY_ATTR { sums += part.load(input); });
  return total(sums);
}

float dot(const float* a, const float* b, std::size_t size) {
  Vector sums = splat(0);
  for_each_vector(size, [&](auto part) HWY_ATTR { sums = hn::MulAdd(part.load(a), part.load(b), sums); });
  return total(sums);
}

constexpr float lowest = -std::numeric_limits<float>::infinity();

float maximum(const float* input, std::size_t size) {
  Vector best = splat(lowest);
  for_each_vector(size, [&](auto part) HWY_ATTR { best = hn::Max(best, part.load(input, lowest)); });
  return hn::GetLane(hn::MaxOfLanes(floats, best));
}

float exponentials(const float* input, float shift, float* output, std::size_t size) {
  Vector sums = splat(0);
  for_each_vector(size, [&](auto part) HWY_ATTR {
    const Vector values = exponential(part.load(input, lowest) - splat(shift));
    part.store(values, output);
    sums += values;
  });
  return total(sums);
}

void softmax_backward(const float* probabilities, float mean, float* gradient, std::size_t size) {
  for_each_vector(size, [=](auto part) HWY_ATTR {
    part.store(part.load(probabilities) * (part.load(gradient) - splat(mean)), gradient);
  });
}

HWY_INLINE Vector sigmoid(Vector x) {
  return splat(1) / (splat(1) + exponential(hn::Min(hn::Neg(x), splat(exponent_limit))));
}

void swiglu(const float* input, float* output, std::size_t size) {
  for_each_vector(size, [=](auto part) HWY_ATTR {
    const Vector gate = part.load(input);
    part.store(gate * sigmoid(gate) * part.load(input + size), output);
  });
}

void swiglu_backward(const float* input, const float* d_output, float* d_input, std::size_t size) {
  for_each_vector(size, [=](auto part) HWY_ATTR {
    const Vector gate = part.load(input);
    const Vector open = sigmoid(gate);
    const Vector gradient = part.load(d_output);
    const Vector derivative = hn::MulAdd(hn::NegMulAdd(open, open, open), gate, open);
    part.store(gradient * part.load(input + size) * derivative, d_input);
    part.store(gradient * gate * open, d_input + size);
  });
}

// GELU's tanh form is x * sigmoid(gelu_linear * x + gelu_cubic * x^3).
constexpr float gelu_linear = 1.5957691216F;  // 2 * sqrt(2 / pi)
constexpr float gelu_cubic = gelu_linear * 0.044715F;

HWY_INLINE Vector gelu_gate(Vector x) {
  return sigmoid(x * hn::MulAdd(x * x, splat(gelu_cubic), splat(gelu_linear)));
}

void gelu(const float* input, float* output, std::size_t size) {
  for_each_vector(size, [=](auto part) HWY_ATTR {
    const Vector x = part.load(input);
    part.store(x * gelu_gate(x), output);
  });
}

void gelu_backward(const float* input, float* gradient, std::size_t size) {
  for_each_vector(size, [=](auto part) HWY_ATTR {
    const Vector x = part.load(input);
    const Vector gate = gelu_gate(x);
    const Vector inner = x * hn::MulAdd(x * x, splat(3 * gelu_cubic), splat(gelu_linear));
    part.store(part.load(gradient) * hn::MulAdd(hn::NegMulAdd(gate, gate, gate), inner, gate), gradient);
  });
}

void layer_norm(const NormRow& row, const float* bias, float epsilon, float* output) {
  const auto count = static_cast<float>(row.size);
  const float mean = row.rms ? 0 : sum(row.input, row.size) / count;
  Vector squares = splat(0);
  for_each_vector(row.size, [&](auto part) HWY_ATTR {
    const Vector centred = part.load(row.input, mean) - splat(mean);
    squares = hn::MulAdd(centred, centred, squares);
  });
  const float inverse_deviation = 1 / std::sqrt(total(squares) / count + epsilon);
  for_each_vector(row.size, [=](auto part) HWY_ATTR {
    const Vector normal = (part.load(row.input) - splat(mean)) * splat(inverse_deviation);
    part.store(hn::MulAdd(normal, part.load(row.weight), row.rms ? splat(0) : part.load(bias)), output);
  });
  row.statistics[0] = mean;
  row.statistics[1] = inverse_deviation;
}

void layer_norm_backward(const NormRow& row, const NormRowGradients& gradients) {
  const Vector mean = splat(row.statistics[0]);
  const Vector inverse_deviation = splat(row.statistics[1]);
  Vector sums = splat(0);
  Vector projections = splat(0);
  for_each_vector(row.size, [=, &sums, &projections](auto part) HWY_ATTR {
    const Vector normal = (part.load(row.input) - mean) * inverse_deviation;
    const Vector d_output = part.load(gradients.d_output);
    const Vector d_normal = d_output * part.load(row.weight);
    sums += d_normal;
    projections = hn::MulAdd(d_normal, normal, projections);
    part.store(hn::MulAdd(d_output, normal, part.load(gradients.d_weight)), gradients.d_weight);
    part.store(d_output + part.load(gradients.d_bias), gradients.d_bias);
  });
  const Vector mean_gradient = splat(row.rms ? 0 : total(sums) / static_cast<float>(row.size));
  const Vector mean_projection = splat(total(projections) / static_cast<float>(row.size));
  for_each_vector(row.size, [=](auto part) HWY_ATTR {
    const Vector normal = (part.load(row.input) - mean) * inverse_deviation;
    const Vector d_normal = part.load(gradients.d_output) * part.load(row.weight);
    const Vector d_centred = hn::NegMulAdd(normal, mean_projection, d_normal - mean_gradient);
    const Vector d_residual = gradients.d_residual != nullptr ? part.load(gradients.d_residual) : splat(0);
    part.store(hn::MulAdd(d_centred, inverse_deviation, d_residual), gradients.d_input);
  });
}

void adamw(const AdamWRange& range) {
  for_each_vector(range.size, [range](auto part) HWY_ATTR {
    const Vector gradient = part.load(range.gradients) * splat(range.gradient_scale);
    Vector first = part.load(range.first_moment);
    Vector second = part.load(range.second_moment);
    first = hn::MulAdd(gradient - first, splat(range.first_rate), first);
    second = hn::MulAdd(hn::MulSub(gradient, gradient, second), splat(range.second_rate), second);
    const Vector divisor = hn::MulAdd(hn::Sqrt(second), splat(range.second_correction), splat(range.epsilon));
    const Vector decayed = part.load(range.weights) * splat(range.decay);
    part.store(hn::NegMulAdd(first / divisor, splat(range.step_size), decayed), range.weights);
    part.store(first, range.first_moment);
    part.store(second, range.second_moment);
  });
}

/// Computes `Rows` rows and two vectors of columns, with every sum in a register.
template <std::size_t Rows>
HWY_INLINE void multiply_tile(const SmallProduct& product, std::size_t row, std::size_t col) {
  const float* a = product.a + row * product.a_row_stride;
  const float* b = product.b + col;
  float* c = product.c + row * product.c_stride + col;
  std::array<Vector, Rows> left;
  std::array<Vector, Rows> right;
#pragma GCC unroll 6
  for (std::size_t i = 0; i < Rows; ++i) {
    left[i] = product.accumulate ? hn::LoadU(floats, c + i * product.c_stride) : splat(0);
    right[i] = product.accumulate ? hn::LoadU(floats, c + i * product.c_stride + lanes) : splat(0);
  }
#pragma GCC unroll 2
  for (std::size_t k = 0; k < product.depth; ++k) {
    const Vector b_left = hn::LoadU(floats, b + k * product.b_stride);
    const Vector b_right = hn::LoadU(floats, b + k * product.b_stride + lanes);
#pragma GCC unroll 6
    for (std::size_t i = 0; i < Rows; ++i) {
      const Vector factor = splat(a[i * product.a_row_stride + k * product.a_depth_stride]);
      left[i] = hn::MulAdd(factor, b_left, left[i]);
      right[i] = hn::MulAdd(factor, b_right, right[i]);
    }
  }
#pragma GCC unroll 6
  for (std::size_t i = 0; i < Rows; ++i) {
    hn::StoreU(left[i], floats, c + i * product.c_stride);
    hn::StoreU(right[i], floats, c + i * product.c_stride + lanes);
  }
}

void multiply(const SmallProduct& arguments) {
  static_assert(product_block % (2 * lanes) == 0);
  const SmallProduct product = arguments;  // A copy that no store can alias.
  for (std::size_t col = 0; col < product.cols; col += 2 * lanes) {
    std::size_t row = 0;
    for (; tile_rows(product.rows - row) == 4; row += 4) multiply_tile<4>(product, row, col);
    for (; row < product.rows; row += 6) multiply_tile<6>(product, row, col);
  }
}

/// The products of `Inputs` rows of the input with `Streams` rows of the matrix, `gap` rows apart.
template <std::size_t Inputs, std::size_t Streams, class Element>
HWY_INLINE void multiply_thin_tile(const ThinProduct& product, std::size_t row, std::size_t first,
                                   std::size_t gap) {
  const std::size_t depth = product.matrix.cols;
  const float* input = product.input + row * depth;
  const Element* matrix = static_cast<const Element*>(product.matrix.data) + first * depth;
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
    product.output[(row + i / Streams) * product.output_stride + first + i % Streams * gap] = total(sums[i]);
  }
}

template <std::size_t Streams, class Element>
HWY_INLINE void multiply_thin_rows(const ThinProduct& product, std::size_t first, std::size_t gap) {
  std::size_t row = 0;
  for (; row + 3 <= product.rows; row += 3) multiply_thin_tile<3, Streams, Element>(product, row, first, gap);
  for (; row < product.rows; ++row) multiply_thin_tile<1, Streams, Element>(product, row, first, gap);
}

/// Memory is the limit, so the matrix is read as four long runs, which the processor fetches ahead in.
template <class Element>
void multiply_thin_of(const ThinProduct product) {
  const std::size_t quarter = product.matrix.rows / 4;
  for (std::size_t first = 0; first < quarter; ++first)
    multiply_thin_rows<4, Element>(product, first, quarter);
  for (std::size_t first = 4 * quarter; first < product.matrix.rows; ++first) {
    multiply_thin_rows<1, Element>(product, first, 0);
  }
}

void multiply_thin(const ThinProduct& product) {
  (product.matrix.type == DType::F32 ? multiply_thin_of<float> : multiply_thin_of<BFloat16>)(product);
}

template <class Element>
void mix_rows_of(const Tensor& matrix, const float* weights, float* output) {
  std::fill_n(output, matrix.cols, 0.0F);
  for (std::size_t row = 0; row < matrix.rows; ++row) {
    const Element* values = static_cast<const Element*>(matrix.data) + row * matrix.cols;
    const Vector weight = splat(weights[row]);
    for_each_vector(matrix.cols, [=](auto part) HWY_ATTR {
      part.store(hn::MulAdd(weight, part.load(values), part.load(output)), output);
    });
  }
}

void mix_rows(const Tensor& matrix, const float* weights, float* output) {
  (matrix.type == DType::F32 ? mix_rows_of<float> : mix_rows_of<BFloat16>)(matrix, weights, output);
}

const VectorMath* loops() {
  static const VectorMath table{.instruction_set = hwy::TargetName(HWY_TARGET),
                                .add = add,
                                .accumulate = accumulate,
                                .convert = convert,
                                .round_stochastically = round_stochastically,
                                .rotate_pairs = rotate_pairs,
                                .scale = scale,
                                .sum = sum,
                                .dot = dot,
                                .maximum = maximum,
                                .exponentials = exponentials,
                                .softmax_backward = softmax_backward,
                                .gelu = gelu,
                                .gelu_backward = gelu_backward,
                                .swiglu = swiglu,
                                .swiglu_backward = swiglu_backward,
                                .layer_norm = layer_norm,
                                .layer_norm_backward = layer_norm_backward,
                                .adamw = adamw,
                                .multiply = multiply,
                                .multiply_thin = multiply_thin,
                                .mix_rows = mix_rows};
  return &table;
}

}  // namespace
}  // namespace troupe::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::compute {

HWY_EXPORT(loops);

const VectorMath& vector_math() { return *HWY_DYNAMIC_DISPATCH(loops)(); }

}  // namespace troupe::compute
#endif
