#include "cpu/vector_math.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>

#include "cpu/highway_targets.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/vector_math.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "cpu/simd_rows_inl.hpp"
#include "cpu/small_gemm_inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::compute::HWY_NAMESPACE {
namespace {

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
    part.store(to_bf16(part.load(sums) + part.load(static_cast<const BFloat16*>(terms))), sums);
  });
}

void convert(const Tensor& input, const Tensor& output) {
  const void* from = input.data;
  void* to = output.data;
  if (input.type == output.type) {
    if (input.size() != 0) std::memmove(to, from, input.bytes());
  } else if (input.type == DType::F32) {
    for_each_vector(input.size(), [=](auto part) HWY_ATTR {
      part.store(to_bf16(part.load(static_cast<const float*>(from))), static_cast<BFloat16*>(to));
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
    part.store(to_bf16(part.load(input), hn::ShiftRight<16>(bits)), output.data());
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

/// Highway's own name for AVX-512 is AVX3.
const char* instruction_set() {
  return (HWY_TARGET & (HWY_AVX3 | HWY_AVX3_DL)) != 0 ? "AVX-512" : hwy::TargetName(HWY_TARGET);
}

const VectorMath* loops() {
  static const VectorMath table{.instruction_set = instruction_set(),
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
                                .multiply_skinny = multiply_skinny,
                                .weighted_row_sum = weighted_row_sum};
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
