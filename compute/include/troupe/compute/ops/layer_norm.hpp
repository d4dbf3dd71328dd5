#pragma once

#include <troupe/compute/op.hpp>

namespace troupe::compute {

/// output = (input - mean) / sqrt(variance + epsilon) * weight + bias, along each row.
struct LayerNorm {
  static constexpr const char* name = "LayerNorm";

  Tensor input;       ///< [R, C]
  Tensor weight;      ///< C elements
  Tensor bias;        ///< C elements
  Tensor output;      ///< [R, C]
  Tensor statistics;  ///< F32 [R, 2]: each row's mean, and 1 / sqrt(variance + epsilon)
  float epsilon = 1e-5F;
  bool rms = false;  ///< RMSNorm: the mean is taken to be 0, and bias is left out.
};

inline void check(const LayerNorm& op) {
  const ArgumentCheck arguments{LayerNorm::name};
  const Tensor& input = op.input;
  const DType type = arguments.working_type("input", input);
  arguments.require(input.cols > 0, "input needs at least one column");
  arguments.vector("weight", op.weight, type, input.cols);
  if (!op.rms) arguments.vector("bias", op.bias, type, input.cols);
  arguments.require(!op.rms || !op.bias.present(), "RMSNorm has no bias");
  arguments.like("output", op.output, input);
  arguments.vector("statistics", op.statistics, DType::F32, 2 * input.rows);
}

/// d_input = the gradient of LayerNorm's input + d_residual.
struct LayerNormBackward {
  static constexpr const char* name = "LayerNormBackward";

  Tensor input;       ///< [R, C]
  Tensor weight;      ///< C elements
  Tensor statistics;  ///< As LayerNorm left them.
  Tensor d_output;    ///< [R, C]
  Tensor d_residual;  ///< [R, C], optional; may be d_input itself
  Tensor d_input;     ///< [R, C]
  Tensor d_weight;    ///< F32, C elements
  Tensor d_bias;      ///< F32, C elements
  bool rms = false;   ///< As in LayerNorm; d_bias is then left out.
};

inline void check(const LayerNormBackward& op) {
  const ArgumentCheck arguments{LayerNormBackward::name};
  const Tensor& input = op.input;
  const DType type = arguments.working_type("input", input);
  arguments.require(input.cols > 0, "input needs at least one column");
  arguments.vector("weight", op.weight, type, input.cols);
  arguments.vector("statistics", op.statistics, DType::F32, 2 * input.rows);
  arguments.like("d_output", op.d_output, input);
  if (op.d_residual.present()) arguments.like("d_residual", op.d_residual, input);
  arguments.like("d_input", op.d_input, input);
  arguments.vector("d_weight", op.d_weight, DType::F32, input.cols);
  if (!op.rms) arguments.vector("d_bias", op.d_bias, DType::F32, input.cols);
  arguments.require(!op.rms || !op.d_bias.present(), "RMSNorm has no bias");
}

}  // namespace troupe::compute
