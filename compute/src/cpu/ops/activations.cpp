#include <troupe/compute/ops/activations.hpp>

#include "cpu/cpu_ops.hpp"

namespace troupe::compute {
namespace {

void run_on_cpu(CpuContext& cpu, const SwiGlu& op) {
  cpu.parallel_for(op.output.rows, [&](Share share) {
    for (std::size_t row = share.begin; row < share.end; ++row) {
      cpu.math->swiglu(row_of(op.input, row), row_of(op.output, row), op.output.cols);
    }
  });
}

void run_on_cpu(CpuContext& cpu, const SwiGluBackward& op) {
  cpu.parallel_for(op.d_output.rows, [&](Share share) {
    for (std::size_t row = share.begin; row < share.end; ++row) {
      cpu.math->swiglu_backward(row_of(op.input, row), row_of(op.d_output, row), row_of(op.d_input, row),
                                op.d_output.cols);
    }
  });
}

void run_on_cpu(CpuContext& cpu, const Gelu& op) {
  cpu.parallel_for(op.input.size(), [&](Share share) {
    cpu.math->gelu(row_of(op.input) + share.begin, row_of(op.output) + share.begin, share.size());
  });
}

void run_on_cpu(CpuContext& cpu, const GeluBackward& op) {
  cpu.parallel_for(op.input.size(), [&](Share share) {
    cpu.math->gelu_backward(row_of(op.input) + share.begin, row_of(op.gradient) + share.begin, share.size());
  });
}

}  // namespace

void add_activations_ops(CpuOps& ops) {
  ops.add_in_f32<SwiGlu>(run_on_cpu, [](SwiGlu& op) { return Operands{{&op.input}, {&op.output}}; });
  ops.add_in_f32<SwiGluBackward>(
      run_on_cpu, [](SwiGluBackward& op) { return Operands{{&op.input, &op.d_output}, {&op.d_input}}; });
  ops.add_in_f32<Gelu>(run_on_cpu, [](Gelu& op) { return Operands{{&op.input}, {&op.output}}; });
  ops.add_in_f32<GeluBackward>(
      run_on_cpu, [](GeluBackward& op) { return Operands{{&op.input, &op.gradient}, {&op.gradient}}; });
}

}  // namespace troupe::compute
