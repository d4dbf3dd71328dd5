#include <troupe/train/config.hpp>

#include <cmath>
#include <numbers>

namespace troupe::train {

double learning_rate_at(const OptimizerConfig& optimizer, std::uint64_t step, std::uint64_t steps) {
  const double peak = optimizer.learning_rate;
  // The small amount keeps 0.07 of 100 steps at 7, although that product is a little more in binary.
  const std::uint64_t warmup =
      optimizer.warmup_share
          ? static_cast<std::uint64_t>(
                std::max(std::ceil(*optimizer.warmup_share * static_cast<double>(steps) - 1e-9), 0.0))
          : optimizer.warmup_steps;
  if (step <= warmup) return peak * static_cast<double>(step) / static_cast<double>(warmup);
  if (optimizer.schedule == Schedule::Constant) return peak;
  const double last = optimizer.final_learning_rate.value_or(peak / 10);
  const std::uint64_t decayed = step - warmup - (optimizer.decays_after_peak ? 1 : 0);
  const double progress = static_cast<double>(decayed) / static_cast<double>(steps - warmup);
  if (optimizer.schedule == Schedule::Linear) return std::lerp(peak, last, progress);
  return last + (peak - last) * (1 + std::cos(std::numbers::pi * progress)) / 2;
}

}  // namespace troupe::train
