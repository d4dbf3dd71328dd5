#include <troupe/compute/ops/sums.hpp>

#include "cpu/cpu_ops.hpp"
#include "cpu/staged_floats.hpp"

#include <algorithm>
#include <numeric>

namespace troupe::compute {
namespace {

/// Takes an input of either type. The sum is taken in short pieces, and those are added as doubles.
void run_on_cpu(CpuContext& cpu, const Sum& op) {
  const std::span<float> parts = cpu.scratch.take(cpu.threads);
  cpu.parallel_for(op.input.size(), [&](Share share) {
    StagedFloats staged;
    double part = 0;
    for (std::size_t at = share.begin; at < share.end; at += StagedFloats::most) {
      const std::size_t size = std::min(StagedFloats::most, share.end - at);
      const float* piece = staged.load(*cpu.math, op.input.slice(at, size));
      part += op.squares ? cpu.math->dot(piece, piece, size) : cpu.math->sum(piece, size);
    }
    parts[share.thread] = static_cast<float>(part);
  });
  *row_of(op.total) += static_cast<float>(std::accumulate(parts.begin(), parts.end(), 0.0));
}

void run_on_cpu(CpuContext& cpu, const SumSquares& op) { run_on_cpu(cpu, Sum{op.input, op.total, true}); }

void run_on_cpu(CpuContext& cpu, const SumRows& op) { cpu.add_rows(op.input, op.total); }

}  // namespace

void add_sums_ops(CpuOps& ops) {
  ops.add<Sum>(run_on_cpu);
  ops.add<SumSquares>(run_on_cpu);
  ops.add<SumRows>(run_on_cpu);
}

}  // namespace troupe::compute
