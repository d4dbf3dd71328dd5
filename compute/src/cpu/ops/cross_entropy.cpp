#include <troupe/compute/ops/cross_entropy.hpp>

#include "cpu/cpu_ops.hpp"

#include <algorithm>
#include <cmath>

namespace troupe::compute {
namespace {

void run_on_cpu(CpuContext& cpu, const CrossEntropy& op) {
  const auto targets = indices_below(op.targets, op.classes);
  const std::size_t cols = op.logits.cols;
  const bool backward = op.d_logits.present();
  const std::span<float> unwanted = cpu.scratch.take(backward ? 0 : cols * cpu.threads);
  cpu.parallel_for(targets.size(), [&](Share share) {
    for (std::size_t row = share.begin; row < share.end; ++row) {
      const float* logits = row_of(op.logits, row);
      float* gradient = backward ? row_of(op.d_logits, row) : &unwanted[cols * share.thread];
      float& loss = row_of(op.losses)[row];
      if (targets[row] < 0) {
        loss = 0;
        std::fill_n(gradient, cols, 0.0F);
        continue;
      }
      const float largest = cpu.math->maximum(logits, op.classes);
      const float margin = largest - logits[targets[row]];
      const float sum = cpu.math->exponentials(logits, largest, gradient, op.classes);
      loss = margin + std::log(sum);
      if (!backward) continue;
      const float scale = op.gradient_scale * (op.row_scales.present() ? row_of(op.row_scales)[row] : 1);
      cpu.math->scale(gradient, scale / sum, gradient, op.classes);
      gradient[targets[row]] -= scale;
      std::fill(gradient + op.classes, gradient + cols, 0.0F);
    }
  });
}

}  // namespace

void add_cross_entropy_ops(CpuOps& ops) {
  ops.add_in_f32<CrossEntropy>(run_on_cpu,
                               [](CrossEntropy& op) { return Operands{{&op.logits}, {&op.d_logits}}; });
}

}  // namespace troupe::compute
