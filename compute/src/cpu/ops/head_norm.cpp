#include <troupe/compute/ops/head_norm.hpp>

#include "cpu/cpu_ops.hpp"

#include <algorithm>
#include <array>
#include <cmath>

namespace troupe::compute {
namespace {

/// One query or key head, as a row that is normalised.
NormRow head_as_row(const HeadNorm& op, std::size_t row, std::size_t head, float* statistics) {
  return {.input = row_of(op.input, row) + head * op.heads.width,
          .weight = row_of(head < op.heads.queries ? op.query_weight : op.key_weight),
          .size = op.heads.width,
          .statistics = statistics,
          .rms = true};
}

void run_on_cpu(CpuContext& cpu, const HeadNorm& op) {
  const Heads& heads = op.heads;
  const std::size_t first_value = heads.query_cols() + heads.key_cols();
  cpu.parallel_for(op.input.rows, [&](Share share) {
    std::array<float, 2> statistics{};
    for (std::size_t row = share.begin; row < share.end; ++row) {
      for (std::size_t head = 0; head < heads.queries + heads.keys; ++head) {
        cpu.math->layer_norm(head_as_row(op, row, head, statistics.data()), nullptr, op.epsilon,
                             row_of(op.output, row) + head * heads.width);
      }
      std::copy_n(row_of(op.input, row) + first_value, heads.key_cols(),
                  row_of(op.output, row) + first_value);
    }
  });
}

void run_on_cpu(CpuContext& cpu, const HeadNormBackward& op) {
  const Heads& heads = op.forward.heads;
  const std::size_t width = heads.width;
  // For each thread: the two weights' gradients, and room for that of a bias, which is not wanted.
  const std::span<float> parts = cpu.scratch.take(3 * width * cpu.threads);
  std::ranges::fill(parts, 0.0F);
  cpu.parallel_for(op.gradient.rows, [&](Share share) {
    float* part = &parts[3 * width * share.thread];
    std::array<float, 2> statistics{};
    for (std::size_t row = share.begin; row < share.end; ++row) {
      for (std::size_t head = 0; head < heads.queries + heads.keys; ++head) {
        const NormRow normed = head_as_row(op.forward, row, head, statistics.data());
        const float mean_square =
            cpu.math->dot(normed.input, normed.input, width) / static_cast<float>(width);
        statistics[1] = 1 / std::sqrt(mean_square + op.forward.epsilon);
        float* gradient = row_of(op.gradient, row) + head * width;
        cpu.math->layer_norm_backward(normed, {.d_output = gradient,
                                               .d_input = gradient,
                                               .d_weight = head < heads.queries ? part : part + width,
                                               .d_bias = part + 2 * width});
      }
    }
  });
  for (std::size_t thread = 0; thread < cpu.threads; ++thread)
    cpu.math->accumulate(&parts[3 * width * thread], op.d_weights);
}

}  // namespace

void add_head_norm_ops(CpuOps& ops) {
  ops.add_in_f32<HeadNorm>(run_on_cpu, [](HeadNorm& op) {
    return Operands{{&op.input, &op.query_weight, &op.key_weight}, {&op.output}};
  });
  ops.add_in_f32<HeadNormBackward>(run_on_cpu, [](HeadNormBackward& op) {
    return Operands{{&op.forward.input, &op.forward.query_weight, &op.forward.key_weight, &op.gradient},
                    {&op.gradient}};
  });
}

}  // namespace troupe::compute
