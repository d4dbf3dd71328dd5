#include <troupe/compute/ops/layer_norm.hpp>

#include "cpu/cpu_ops.hpp"

#include <algorithm>

namespace troupe::compute {
namespace {

void run_on_cpu(CpuContext& cpu, const LayerNorm& op) {
  cpu.parallel_for(op.input.rows, [&](Share share) {
    for (std::size_t row = share.begin; row < share.end; ++row) {
      cpu.math->layer_norm(
          {row_of(op.input, row), row_of(op.weight), op.input.cols, row_of(op.statistics) + 2 * row, op.rms},
          row_of(op.bias), op.epsilon, row_of(op.output, row));
    }
  });
}

void run_on_cpu(CpuContext& cpu, const LayerNormBackward& op) {
  const std::size_t cols = op.input.cols;
  const std::span<float> parts = cpu.scratch.take(2 * cols * cpu.threads);
  std::ranges::fill(parts, 0.0F);
  cpu.parallel_for(op.input.rows, [&](Share share) {
    float* part = &parts[2 * cols * share.thread];
    for (std::size_t row = share.begin; row < share.end; ++row) {
      cpu.math->layer_norm_backward(
          {row_of(op.input, row), row_of(op.weight), cols, row_of(op.statistics) + 2 * row, op.rms},
          {.d_output = row_of(op.d_output, row),
           .d_residual = op.d_residual.present() ? row_of(op.d_residual, row) : nullptr,
           .d_input = row_of(op.d_input, row),
           .d_weight = part,
           .d_bias = part + cols});
    }
  });
  for (std::size_t thread = 0; thread < cpu.threads; ++thread) {
    const float* part = &parts[2 * cols * thread];
    cpu.math->add(part, row_of(op.d_weight), row_of(op.d_weight), cols);
    if (!op.rms) cpu.math->add(part + cols, row_of(op.d_bias), row_of(op.d_bias), cols);
  }
}

}  // namespace

void add_layer_norm_ops(CpuOps& ops) {
  ops.add_in_f32<LayerNorm>(
      run_on_cpu, [](LayerNorm& op) { return Operands{{&op.input, &op.weight, &op.bias}, {&op.output}}; });
  ops.add_in_f32<LayerNormBackward>(run_on_cpu, [](LayerNormBackward& op) {
    return Operands{{&op.input, &op.weight, &op.d_output, &op.d_residual}, {&op.d_input}};
  });
}

}  // namespace troupe::compute
