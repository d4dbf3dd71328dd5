#include "cpu/cpu_context.hpp"
#include "cpu/product.hpp"

namespace troupe::compute {

// Each `finish` below captures two references, which std::function holds without allocating.

void run_on_cpu(CpuContext& cpu, const Linear& kernel) {
  const auto finish = [&math = *cpu.math, &kernel](RowPart part) {
    const auto in = [&part](const Tensor& tensor) { return row_of(tensor, part.row) + part.first; };
    float* sums = in(kernel.pre_gelu.present() ? kernel.pre_gelu : kernel.output);
    if (kernel.bias.present()) math.add(sums, row_of(kernel.bias) + part.first, sums, part.count);
    if (kernel.residual.present()) math.add(sums, in(kernel.residual), sums, part.count);
    if (kernel.pre_gelu.present()) math.gelu(sums, in(kernel.output), part.count);
  };
  const Tensor& sums = kernel.pre_gelu.present() ? kernel.pre_gelu : kernel.output;
  if (sums.rows > most_thin_rows) {
    multiply(cpu, {.a = {kernel.input}, .b = {kernel.weight, true}, .output = sums, .finish = finish});
    return;
  }
  if (sums.rows == 0) return;
  cpu.in_parallel(sums.cols, [&](Share share) {
    cpu.math->multiply_thin({.input = row_of(kernel.input),
                             .rows = sums.rows,
                             .matrix = kernel.weight.slice_rows(share.begin, share.size()),
                             .output = row_of(sums) + share.begin,
                             .output_stride = sums.cols});
    for (std::size_t row = 0; row < sums.rows; ++row) finish({row, share.begin, share.size()});
  });
}

void run_on_cpu(CpuContext& cpu, const LinearBackward& kernel) {
  const Tensor& d_output = kernel.d_output;
  if (kernel.d_bias.present()) {
    cpu.in_parallel(d_output.cols, [&](Share share) {
      float* total = row_of(kernel.d_bias) + share.begin;
      for (std::size_t row = 0; row < d_output.rows; ++row) {
        cpu.math->add(row_of(d_output, row) + share.begin, total, total, share.size());
      }
    });
  }
  multiply(cpu, {.a = {d_output, true}, .b = {kernel.input}, .output = kernel.d_weight, .accumulate = true});

  Product d_input{.a = {d_output}, .b = {kernel.weight}, .output = kernel.d_input};
  if (kernel.input_pre_gelu.present()) {
    d_input.finish = [&math = *cpu.math, &kernel](RowPart part) {
      math.gelu_backward(row_of(kernel.input_pre_gelu, part.row) + part.first,
                         row_of(kernel.d_input, part.row) + part.first, part.count);
    };
  }
  multiply(cpu, d_input);
}

}  // namespace troupe::compute
