#pragma once

#include <troupe/compute/op.hpp>

namespace troupe::compute {

/// output = gate * sigmoid(gate) * up, where a row of input is F gates and then F ups.
struct SwiGlu {
  static constexpr const char* name = "SwiGlu";

  Tensor input;   ///< [R, 2 * F]
  Tensor output;  ///< [R, F]
};

inline void check(const SwiGlu& op) {
  const ArgumentCheck arguments{SwiGlu::name};
  const Tensor& output = op.output;
  arguments.matrix("input", op.input, arguments.working_type("output", output), output.rows, 2 * output.cols);
}

/// Computes the gradient of SwiGlu's input from that of its output. It overwrites `d_input`.
struct SwiGluBackward {
  static constexpr const char* name = "SwiGluBackward";

  Tensor input;     ///< [R, 2 * F]
  Tensor d_output;  ///< [R, F]
  Tensor d_input;   ///< [R, 2 * F]
};

inline void check(const SwiGluBackward& op) {
  const ArgumentCheck arguments{SwiGluBackward::name};
  const Tensor& d_output = op.d_output;
  const DType type = arguments.working_type("d_output", d_output);
  arguments.matrix("input", op.input, type, d_output.rows, 2 * d_output.cols);
  arguments.like("d_input", op.d_input, op.input);
}

/// output = GELU(input), in the tanh form.
struct Gelu {
  static constexpr const char* name = "Gelu";

  Tensor input;
  Tensor output;
};

inline void check(const Gelu& op) {
  const ArgumentCheck arguments{Gelu::name};
  arguments.floats("input", op.input, op.input.size());
  arguments.like("output", op.output, op.input);
}

/// Turns the gradient of Gelu's output into that of its input, in place.
struct GeluBackward {
  static constexpr const char* name = "GeluBackward";

  Tensor input;
  Tensor gradient;
};

inline void check(const GeluBackward& op) {
  const ArgumentCheck arguments{GeluBackward::name};
  arguments.floats("input", op.input, op.input.size());
  arguments.like("gradient", op.gradient, op.input);
}

}  // namespace troupe::compute
