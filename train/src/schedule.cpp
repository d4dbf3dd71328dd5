#include <troupe/train/config.hpp>

#include <cmath>
#include <numbers>

namespace troupe::train {

double learning_rate_at(const OptimizerConfig& optimizer, std::uint64_t step, std::uint64_t steps) {
  const double peak = optimizer.learning_rate;
  const std::uint64_t warmup = optimizer.warmup_steps;
  if (step <= warmup) return peak * static_cast<double>(step) / static_cast<double>(warmup);
  if (optimizer.schedule == Schedule::Constant) return peak;
  const double last = optimizer.final_learning_rate.value_or(peak / 10);
  const double progress = static_cast<double>(step - warmup) / static_cast<double>(steps - warmup);
  return last + (peak - last) * (1 + std::cos(std::numbers::pi * progress)) / 2;
}

}  // namespace troupe::train
