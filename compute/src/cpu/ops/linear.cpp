#include <troupe/compute/ops/linear.hpp>

#include "cpu/cpu_ops.hpp"
#include "cpu/gemm.hpp"
#include "cpu/packed_linear.hpp"

namespace troupe::compute {
namespace {

/// A Linear with no more rows than this waits for memory rather than for arithmetic.
constexpr std::size_t most_skinny_rows = 12;

// Each `epilogue` below captures two references, which std::function holds without allocating.

void run_on_cpu(CpuContext& cpu, const Linear& op) {
  const auto epilogue = [&math = *cpu.math, &op](RowPart part) {
    const auto in = [&part](const Tensor& tensor) { return row_of(tensor, part.row) + part.first; };
    float* sums = in(op.pre_gelu.present() ? op.pre_gelu : op.output);
    if (op.bias.present()) math.add(sums, row_of(op.bias) + part.first, sums, part.count);
    if (op.residual.present()) math.add(sums, in(op.residual), sums, part.count);
    if (op.pre_gelu.present()) math.gelu(sums, in(op.output), part.count);
  };
  const Tensor& sums = op.pre_gelu.present() ? op.pre_gelu : op.output;
  if (op.packed_weight) {
    multiply_packed(cpu, {op.input, op.weight, sums, epilogue});
    return;
  }
  if (sums.rows > most_skinny_rows) {
    multiply(cpu, {.left = {op.input},
                   .right = MatrixView{op.weight}.transposed(),
                   .output = {sums},
                   .epilogue = epilogue});
    return;
  }
  if (sums.rows == 0) return;
  cpu.parallel_for(sums.cols, [&](Share share) {
    cpu.math->multiply_skinny({.input = row_of(op.input),
                               .rows = sums.rows,
                               .matrix = op.weight.slice_rows(share.begin, share.size()),
                               .output = row_of(sums) + share.begin,
                               .output_stride = sums.cols});
    for (std::size_t row = 0; row < sums.rows; ++row) epilogue({row, share.begin, share.size()});
  });
}

Operands operands_of_linear(Linear& op) {
  const bool skinny = op.input.rows <= most_skinny_rows && !op.packed_weight;
  return {{&op.bias, &op.residual, skinny ? &op.input : nullptr}, {&op.pre_gelu, &op.output}};
}

void run_on_cpu(CpuContext& cpu, const LinearBackward& op) {
  const MatrixView d_output{op.d_output};
  if (op.d_bias.present()) cpu.add_rows(op.d_output, op.d_bias);
  multiply(cpu,
           {.left = d_output.transposed(), .right = {op.input}, .output = {op.d_weight}, .accumulate = true});

  Gemm d_input{.left = d_output, .right = {op.weight}, .output = {op.d_input}};
  if (op.input_pre_gelu.present()) {
    d_input.epilogue = [&math = *cpu.math, &op](RowPart part) {
      math.gelu_backward(row_of(op.input_pre_gelu, part.row) + part.first,
                         row_of(op.d_input, part.row) + part.first, part.count);
    };
  }
  multiply(cpu, d_input);
}

}  // namespace

void add_linear_ops(CpuOps& ops) {
  ops.add_in_f32<Linear>(run_on_cpu, operands_of_linear);
  ops.add_in_f32<LinearBackward>(
      run_on_cpu, [](LinearBackward& op) { return Operands{{&op.input_pre_gelu}, {&op.d_input}}; });
}

}  // namespace troupe::compute
