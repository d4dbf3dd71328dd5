#include <troupe/compute/ops/cross_entropy.hpp>

#include "compute/twins.hpp"

namespace troupe::testing {
namespace {

void run_twin(const CrossEntropy& k) {
  for (std::size_t r = 0; r < k.logits.rows; ++r) {
    const std::int32_t target = k.targets.elements<std::int32_t>()[r];
    std::vector<double> gradient;
    set(k.losses, r, 0);
    if (target >= 0) {
      const auto answer = static_cast<std::size_t>(target);
      for (std::size_t c = 0; c < k.classes; ++c) gradient.push_back(get(k.logits, r, c));
      set(k.losses, r, plain_softmax(gradient) - get(k.logits, r, answer));
      gradient[answer] -= 1;
    }
    gradient.resize(k.logits.cols);
    const double scale = k.gradient_scale * (k.row_scales.present() ? get(k.row_scales, r) : 1);
    for (std::size_t c = 0; c < k.logits.cols; ++c) set(k.d_logits, r, c, scale * gradient[c]);
  }
}

}  // namespace

void try_cross_entropy(Trial& trial, std::size_t rows, std::size_t classes) {
  const auto run = [&](const Tensor& logits, const Tensor& d_logits) {
    trial.device().run(
        CrossEntropy{.logits = logits,
                     .targets = trial.indices(rows, classes),
                     .losses = trial.uniform(DType::F32, 1, rows),
                     .d_logits = d_logits,
                     .classes = classes,
                     .gradient_scale = 0.5F,
                     .row_scales = logits.cols == classes ? trial.uniform(DType::F32, 1, rows) : Tensor{}});
  };
  const Tensor extreme = trial.working(rows, classes, 200);
  run(extreme, {});
  run(extreme, trial.working(rows, classes));

  // Padding is full of NaNs, which must not matter. One in the last row's classes must show.
  const std::size_t cols = round_up(classes + 1, 8);
  std::vector<float> values(rows * cols, std::numeric_limits<float>::quiet_NaN());
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (i % cols < classes) values[i] = 4 * std::sin(static_cast<float>(i));
  }
  const Tensor in_place = trial.upload(extreme.type, rows, cols, values);
  run(in_place, in_place);
  if (rows > 0) values[(rows - 1) * cols + classes / 2] = std::numeric_limits<float>::quiet_NaN();
  run(trial.upload(extreme.type, rows, cols, values), {});
}

void add_cross_entropy_twins(Twins& twins) {
  twins.add<CrossEntropy>(run_twin);
  twins.add_scenario("cross-entropy", [](Trial& trial, const TrialSizes& sizes) {
    try_cross_entropy(trial, sizes.rows, sizes.cols);
  });
}

}  // namespace troupe::testing
