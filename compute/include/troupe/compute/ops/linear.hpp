#pragma once

#include <troupe/compute/op.hpp>

namespace troupe::compute {

/// output = input * transpose(weight) + bias + residual.
/// If `pre_gelu` is given, it gets that value and output gets its GELU, in the tanh form.
struct Linear {
  static constexpr const char* name = "Linear";

  Tensor input;                ///< [R, K]
  Tensor weight;               ///< [N, K]
  Tensor bias;                 ///< N elements, optional
  Tensor residual;             ///< [R, N], optional; not together with pre_gelu
  Tensor pre_gelu;             ///< [R, N], optional
  Tensor output;               ///< [R, N]
  bool packed_weight = false;  ///< Whether it comes from this device's `PackMatrix`.
};

inline void check(const Linear& op) {
  const ArgumentCheck arguments{Linear::name};
  const DType type = arguments.working_type("input", op.input);
  arguments.require(op.weight.size() > 0, "weight must not be empty");
  arguments.matrix("weight", op.weight, type, op.weight.rows, op.input.cols);
  arguments.matrix("output", op.output, type, op.input.rows, op.weight.rows);
  if (op.bias.present()) arguments.vector("bias", op.bias, type, op.weight.rows);
  if (op.residual.present()) arguments.like("residual", op.residual, op.output);
  if (op.pre_gelu.present()) arguments.like("pre_gelu", op.pre_gelu, op.output);
  arguments.require(!op.residual.present() || !op.pre_gelu.present(),
                    "residual and pre_gelu cannot both be given");
}

/// d_input = d_output * weight; d_weight += transpose(d_output) * input; d_bias += d_output's rows.
/// If `input` came out of a GELU, pass that Linear's `pre_gelu`: d_input is then multiplied by the
/// GELU's derivative there, which makes it the d_output of that Linear.
struct LinearBackward {
  static constexpr const char* name = "LinearBackward";

  Tensor input;           ///< [R, K]
  Tensor weight;          ///< [N, K]
  Tensor input_pre_gelu;  ///< [R, K], optional
  Tensor d_output;        ///< [R, N]
  Tensor d_input;         ///< [R, K]
  Tensor d_weight;        ///< F32 [N, K]
  Tensor d_bias;          ///< F32, N elements, optional
};

inline void check(const LinearBackward& op) {
  const ArgumentCheck arguments{LinearBackward::name};
  const Tensor& input = op.input;
  const std::size_t outputs = op.weight.rows;
  const DType type = arguments.working_type("input", input);
  arguments.require(op.weight.size() > 0, "weight must not be empty");
  arguments.matrix("weight", op.weight, type, outputs, input.cols);
  if (op.input_pre_gelu.present()) arguments.like("input_pre_gelu", op.input_pre_gelu, input);
  arguments.matrix("d_output", op.d_output, type, input.rows, outputs);
  arguments.like("d_input", op.d_input, input);
  arguments.matrix("d_weight", op.d_weight, DType::F32, outputs, input.cols);
  if (op.d_bias.present()) arguments.vector("d_bias", op.d_bias, DType::F32, outputs);
}

}  // namespace troupe::compute
