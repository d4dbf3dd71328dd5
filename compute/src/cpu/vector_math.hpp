#pragma once

#include <troupe/compute/rounding.hpp>
#include <troupe/compute/tensor.hpp>

#include <cstddef>

namespace troupe::compute {

/// A multiple of two vectors, in every instruction set.
inline constexpr std::size_t gemm_block = 32;

/// The height of the next tile when an even number of rows, other than two, is left. Six rows fill the
/// vector registers, and up to two tiles of four make up the rest.
[[nodiscard]] constexpr std::size_t tile_rows(std::size_t rows_left) { return rows_left % 6 == 0 ? 6 : 4; }

/// c = a * b, or c += a * b, for matrices that fit the cache. Strides count elements.
struct SmallGemm {
  std::size_t rows = 0;  ///< Even, and at least 4.
  std::size_t cols = 0;  ///< A multiple of `gemm_block`.
  std::size_t depth = 0;
  const float* a = nullptr;
  std::size_t a_row_stride = 0;
  std::size_t a_depth_stride = 1;
  const float* b = nullptr;
  std::size_t b_stride = 0;
  float* c = nullptr;
  std::size_t c_stride = 0;
  bool accumulate = false;
};

/// output = input * transpose(matrix) for a few rows of input, which reads the matrix just once.
struct SkinnyGemm {
  const float* input = nullptr;  ///< Rows as long as the matrix's.
  std::size_t rows = 0;
  Tensor matrix;  ///< F32 or BF16
  float* output = nullptr;
  std::size_t output_stride = 0;
};

struct NormRow {
  const float* input = nullptr;
  const float* weight = nullptr;
  std::size_t size = 0;
  float* statistics = nullptr;  ///< The mean, then 1 / deviation.
  bool rms = false;             ///< The mean is taken as 0, and there is no bias.
};

struct NormRowGradients {
  const float* d_output = nullptr;
  const float* d_residual = nullptr;  ///< May be null.
  float* d_input = nullptr;
  float* d_weight = nullptr;
  float* d_bias = nullptr;
};

/// AdamW with its step's constants worked out.
struct AdamWRange {
  float* weights = nullptr;
  const float* gradients = nullptr;
  float* first_moment = nullptr;
  float* second_moment = nullptr;
  std::size_t size = 0;
  float gradient_scale = 1;
  float first_rate = 0;         ///< 1 - beta1
  float second_rate = 0;        ///< 1 - beta2
  float decay = 1;              ///< 1 - learning rate * weight decay
  float step_size = 0;          ///< learning rate / (1 - beta1^step)
  float second_correction = 1;  ///< 1 / sqrt(1 - beta2^step)
  float epsilon = 0;
};

/// Single-threaded loops over floats, compiled once for each instruction set.
/// An output may be one of the inputs.
struct VectorMath {
  const char* instruction_set;

  void (*add)(const float* a, const float* b, float* output, std::size_t size);
  /// total += terms, which have its type and size
  void (*accumulate)(const void* terms, const Tensor& total);
  /// Each is F32 or BF16.
  void (*convert)(const Tensor& input, const Tensor& output);
  void (*round_stochastically)(const float* input, std::span<BFloat16> output, RoundingNoise noise);
  /// Rotates elements i and half + i as a pair, for each i.
  void (*rotate_pairs)(float* values, const float* cosines, const float* sines, std::size_t half);
  void (*scale)(const float* input, float factor, float* output, std::size_t size);
  float (*sum)(const float* input, std::size_t size);
  float (*dot)(const float* a, const float* b, std::size_t size);
  float (*maximum)(const float* input, std::size_t size);

  /// output = exp(input - shift), where no input is much above shift. Returns the sum of the outputs.
  float (*exponentials)(const float* input, float shift, float* output, std::size_t size);
  /// gradient = probabilities * (gradient - mean)
  void (*softmax_backward)(const float* probabilities, float mean, float* gradient, std::size_t size);

  void (*gelu)(const float* input, float* output, std::size_t size);
  /// gradient *= the derivative of GELU at input
  void (*gelu_backward)(const float* input, float* gradient, std::size_t size);

  /// Each of the inputs holds `size` gates and then as many ups.
  void (*swiglu)(const float* input, float* output, std::size_t size);
  void (*swiglu_backward)(const float* input, const float* d_output, float* d_input, std::size_t size);

  void (*layer_norm)(const NormRow& row, const float* bias, float epsilon, float* output);
  void (*layer_norm_backward)(const NormRow& row, const NormRowGradients& gradients);
  void (*adamw)(const AdamWRange& range);
  void (*multiply)(const SmallGemm& gemm);
  void (*multiply_skinny)(const SkinnyGemm& gemm);
  /// output = the sum of an F32 or BF16 matrix's rows, each times its weight
  void (*weighted_row_sum)(const Tensor& matrix, const float* weights, float* output);
};

/// The loops for the best instruction set that this processor has.
[[nodiscard]] const VectorMath& vector_math();

}  // namespace troupe::compute
