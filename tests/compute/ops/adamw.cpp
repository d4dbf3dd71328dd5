#include <troupe/compute/ops/adamw.hpp>

#include "compute/twins.hpp"

namespace troupe::testing {
namespace {

void run_twin(const MixedAdamW& mixed) {
  const AdamW& k = mixed.update;
  const double norm = std::sqrt(get(k.squared_norm, 0));
  const auto step = static_cast<double>(k.step);
  for (std::size_t i = 0; std::isfinite(norm) && i < k.weights.size(); ++i) {
    const double gradient = get(k.gradients, i) * std::min(1.0, k.clip_norm / (norm + 1e-6));
    const double first = k.beta1 * get(k.first_moment, i) + (1 - k.beta1) * gradient;
    const double second = k.beta2 * get(k.second_moment, i) + (1 - k.beta2) * gradient * gradient;
    const double change = first / (1 - std::pow(k.beta1, step)) /
                          (std::sqrt(second / (1 - std::pow(k.beta2, step))) + k.epsilon);
    const double weight = get(k.weights, i);
    set_with_noise(k.weights, i, weight - k.learning_rate * (k.weight_decay * weight + change),
                   mixed.noise.for_number(0));
    set_with_noise(k.first_moment, i, first, mixed.noise.for_number(1));
    set_with_noise(k.second_moment, i, second, mixed.noise.for_number(2));
    set(k.rounded, i, get(k.weights, i));
  }
}

void run_twin(const AdamW& k) { run_twin(MixedAdamW{k}); }

}  // namespace

void try_adamw(Trial& trial, std::size_t rows, std::size_t cols) {
  for (const float squared_norm : {0.25F, 9.0F, std::numeric_limits<float>::quiet_NaN()}) {
    const auto update_of = [&](DType weights, DType moments) {
      return AdamW{.weights = trial.uniform(weights, rows, cols),
                   .gradients = trial.uniform(weights, rows, cols),
                   .first_moment = trial.uniform(moments, rows, cols),
                   .second_moment = trial.uniform(moments, rows, cols, 0.1F, 1),
                   .squared_norm = trial.upload(DType::F32, 1, 1, {squared_norm}),
                   .step = 3,
                   .learning_rate = 0.1,
                   .beta1 = 0.9,
                   .beta2 = 0.95,
                   .epsilon = 1e-2,
                   .weight_decay = 0.2,
                   .clip_norm = 1};
    };
    AdamW plain = update_of(DType::F32, DType::F32);
    if (squared_norm != 0.25F) plain.rounded = trial.uniform(DType::BF16, rows, cols);
    trial.device().run(plain);
    trial.device().run(MixedAdamW{update_of(trial.working_type(), DType::BF16), {7, 3}});
  }
}

void add_adamw_twins(Twins& twins) {
  twins.add<AdamW>(run_twin);
  twins.add<MixedAdamW>(run_twin);
  twins.add_scenario("AdamW",
                     [](Trial& trial, const TrialSizes& sizes) { try_adamw(trial, sizes.rows, sizes.cols); });
}

}  // namespace troupe::testing
