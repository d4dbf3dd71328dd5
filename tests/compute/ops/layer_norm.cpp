#include <troupe/compute/ops/layer_norm.hpp>

#include "compute/twins.hpp"

namespace troupe::testing {
namespace {

void run_twin(const LayerNorm& k) {
  const std::size_t cols = k.input.cols;
  const auto count = static_cast<double>(cols);
  for (std::size_t r = 0; r < k.input.rows; ++r) {
    const double mean = k.rms ? 0 : sum_over(cols, [&](std::size_t c) { return get(k.input, r, c); }) / count;
    const double variance =
        sum_over(cols, [&](std::size_t c) { return std::pow(get(k.input, r, c) - mean, 2); }) / count;
    const double scale = 1 / std::sqrt(variance + k.epsilon);
    for (std::size_t c = 0; c < cols; ++c) {
      set(k.output, r, c, (get(k.input, r, c) - mean) * scale * get(k.weight, c) + get(k.bias, c));
    }
    set(k.statistics, 2 * r, mean);
    set(k.statistics, 2 * r + 1, scale);
  }
}

void run_twin(const LayerNormBackward& k) {
  const std::size_t cols = k.input.cols;
  const auto count = static_cast<double>(cols);
  for (std::size_t r = 0; r < k.input.rows; ++r) {
    const double scale = get(k.statistics, 2 * r + 1);
    const auto normal = [&](std::size_t c) {
      return (get(k.input, r, c) - get(k.statistics, 2 * r)) * scale;
    };
    const auto d_normal = [&](std::size_t c) { return get(k.d_output, r, c) * get(k.weight, c); };
    const double mean = k.rms ? 0 : sum_over(cols, d_normal) / count;
    const double projection = sum_over(cols, [&](std::size_t c) { return d_normal(c) * normal(c); }) / count;
    for (std::size_t c = 0; c < cols; ++c) {
      set(k.d_input, r, c, (d_normal(c) - mean - normal(c) * projection) * scale + get(k.d_residual, r, c));
      increase(k.d_weight, c, get(k.d_output, r, c) * normal(c));
      increase(k.d_bias, c, get(k.d_output, r, c));
    }
  }
}

}  // namespace

void try_layer_norm(Trial& trial, std::size_t rows, std::size_t cols, bool rms) {
  const LayerNorm norm{trial.working(rows, cols, 3),
                       trial.working(1, cols),
                       rms ? Tensor{} : trial.working(1, cols),
                       trial.working(rows, cols),
                       trial.uniform(DType::F32, rows, 2),
                       1e-2F,
                       rms};
  trial.device().run(norm);
  for (const bool residual : {false, true}) {
    const Tensor d_input = trial.working(rows, cols);
    trial.device().run(LayerNormBackward{.input = norm.input,
                                         .weight = norm.weight,
                                         .statistics = norm.statistics,
                                         .d_output = trial.working(rows, cols),
                                         .d_residual = residual ? d_input : Tensor{},
                                         .d_input = d_input,
                                         .d_weight = trial.uniform(DType::F32, 1, cols),
                                         .d_bias = rms ? Tensor{} : trial.uniform(DType::F32, 1, cols),
                                         .rms = rms});
  }
}

void add_layer_norm_twins(Twins& twins) {
  twins.add<LayerNorm>(run_twin);
  twins.add<LayerNormBackward>(run_twin);
  twins.add_scenario("layer norm", [](Trial& trial, const TrialSizes& sizes) {
    try_layer_norm(trial, sizes.rows, sizes.cols);
  });
  twins.add_scenario("RMS norm", [](Trial& trial, const TrialSizes& sizes) {
    try_layer_norm(trial, sizes.rows, sizes.cols, true);
  });
}

}  // namespace troupe::testing
