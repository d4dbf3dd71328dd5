#include <troupe/compute/ops/adamw.hpp>

#include "cpu/cpu_ops.hpp"
#include "cpu/staged_floats.hpp"

#include <algorithm>
#include <cmath>

namespace troupe::compute {
namespace {

/// Nothing if the step is to be skipped.
std::optional<AdamWRange> constants_of(const AdamW& op) {
  const double norm = std::sqrt(static_cast<double>(*row_of(op.squared_norm)));
  if (!std::isfinite(norm)) return std::nullopt;
  const auto step = static_cast<double>(op.step);
  return AdamWRange{
      .gradient_scale = static_cast<float>(std::min(1.0, op.clip_norm / (norm + 1e-6))),
      .first_rate = static_cast<float>(1 - op.beta1),
      .second_rate = static_cast<float>(1 - op.beta2),
      .decay = static_cast<float>(1 - op.learning_rate * op.weight_decay),
      .step_size = static_cast<float>(op.learning_rate / (1 - std::pow(op.beta1, step))),
      .second_correction = static_cast<float>(1 / std::sqrt(1 - std::pow(op.beta2, step))),
      .epsilon = static_cast<float>(op.epsilon),
  };
}

/// It also fills `rounded`, so that it serves AdamW too.
void run_on_cpu(CpuContext& cpu, const MixedAdamW& op) {
  const AdamW& update = op.update;
  const VectorMath& math = *cpu.math;
  const std::optional<AdamWRange> constants = constants_of(update);
  if (!constants) return;
  cpu.parallel_for(update.weights.size(), [&](Share share) {
    std::array<StagedFloats, 4> staged;
    AdamWRange range = *constants;
    for (std::size_t first = share.begin; first < share.end; first += range.size) {
      range.size = std::min(StagedFloats::most, share.end - first);
      range.weights = staged[0].load(math, update.weights.slice(first, range.size));
      range.first_moment = staged[1].load(math, update.first_moment.slice(first, range.size));
      range.second_moment = staged[2].load(math, update.second_moment.slice(first, range.size));
      range.gradients = staged[3].load(math, update.gradients.slice(first, range.size));
      math.adamw(range);
      for (std::size_t result = 0; result < 3; ++result)
        staged.at(result).store(math, op.noise.for_number(result).from(first));
      if (update.rounded.present())
        math.convert(update.weights.slice(first, range.size), update.rounded.slice(first, range.size));
    }
  });
}

void run_on_cpu(CpuContext& cpu, const AdamW& op) { run_on_cpu(cpu, MixedAdamW{op}); }

}  // namespace

void add_adamw_ops(CpuOps& ops) {
  ops.add<AdamW>(run_on_cpu);
  ops.add<MixedAdamW>(run_on_cpu);
}

}  // namespace troupe::compute
