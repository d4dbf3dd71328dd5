#include <troupe/compute/ops/elementwise.hpp>

#include "cpu/cpu_ops.hpp"
#include "cpu/staged_floats.hpp"

#include <algorithm>
#include <cstring>

namespace troupe::compute {
namespace {

void run_on_cpu(CpuContext& cpu, const Zero& op) {
  if (op.target.size() == 0) return;
  cpu.parallel_for(op.target.bytes(), [&](Share share) {
    std::memset(static_cast<std::byte*>(op.target.data) + share.begin, 0, share.size());
  });
}

void run_on_cpu(CpuContext& cpu, const Convert& op) { cpu.convert(op.input, op.output); }

void run_on_cpu(CpuContext& cpu, const Accumulate& op) {
  cpu.parallel_for(op.input.size(), [&](Share share) {
    StagedFloats terms;
    StagedFloats sums;
    for (std::size_t first = share.begin; first < share.end; first += StagedFloats::most) {
      const std::size_t count = std::min(StagedFloats::most, share.end - first);
      float* total = sums.load(*cpu.math, op.total.slice(first, count));
      cpu.math->add(terms.load(*cpu.math, op.input.slice(first, count)), total, total, count);
      sums.store(*cpu.math, op.noise ? std::optional{op.noise->from(first)} : std::nullopt);
    }
  });
}

void run_on_cpu(CpuContext& cpu, const Add& op) { run_on_cpu(cpu, Accumulate{op.input, op.total}); }

void run_on_cpu(CpuContext& /*cpu*/, const CopyColumns& op) {
  for (std::size_t row = 0; row < op.input.rows; ++row) {
    const Tensor from = op.input.slice(row * op.input.cols + op.first_input, op.count);
    const Tensor to = op.output.slice(row * op.output.cols + op.first_output, op.count);
    std::copy_n(static_cast<const std::byte*>(from.data), from.bytes(), static_cast<std::byte*>(to.data));
  }
}

}  // namespace

void add_elementwise_ops(CpuOps& ops) {
  ops.add<Zero>(run_on_cpu);
  ops.add<Convert>(run_on_cpu);
  ops.add<Add>(run_on_cpu);
  ops.add<Accumulate>(run_on_cpu);
  ops.add<CopyColumns>(run_on_cpu);
}

}  // namespace troupe::compute
