#include <troupe/compute/ops/elementwise.hpp>

#include "compute/twins.hpp"

namespace troupe::testing {
namespace {

void run_twin(const Zero& k) {
  for (std::size_t i = 0; i < k.target.size(); ++i) set(k.target, i, 0);
}

void run_twin(const Convert& k) {
  for (std::size_t i = 0; i < k.input.size(); ++i) set(k.output, i, get(k.input, i));
}

void run_twin(const Add& k) {
  for (std::size_t i = 0; i < k.input.size(); ++i) increase(k.total, i, get(k.input, i));
}

void run_twin(const Accumulate& k) {
  for (std::size_t i = 0; i < k.input.size(); ++i) {
    const double sum = get(k.total, i) + get(k.input, i);
    if (k.noise) {
      set_with_noise(k.total, i, sum, *k.noise);
    } else {
      set(k.total, i, sum);
    }
  }
}

void run_twin(const CopyColumns& k) {
  for (std::size_t r = 0; r < k.input.rows; ++r) {
    for (std::size_t c = 0; c < k.count; ++c)
      set(k.output, r, k.first_output + c, get(k.input, r, k.first_input + c));
  }
}

}  // namespace

void try_elementwise(Trial& trial, std::size_t rows, std::size_t cols) {
  Device& device = trial.device();
  const Tensor input = trial.uniform(DType::F32, rows, cols, -1, 2);
  device.run(Zero{trial.working(rows, cols)});
  device.run(Convert{input, trial.working(rows, cols)});
  const Tensor narrow = trial.working(rows, cols);
  device.run(Convert{narrow, trial.uniform(DType::F32, rows, cols)});
  device.run(Add{input, trial.uniform(DType::F32, rows, cols)});
  device.run(Accumulate{narrow, trial.working(rows, cols)});
  device.run(Accumulate{narrow, trial.uniform(DType::F32, rows, cols)});
  device.run(Accumulate{input, trial.working(rows, cols), RoundingNoise{5, 9}});
  device.run(CopyColumns{trial.working(rows, cols + 2), 1, trial.working(rows, cols + 3), 2, cols});
}

void add_elementwise_twins(Twins& twins) {
  twins.add<Zero>(run_twin);
  twins.add<Convert>(run_twin);
  twins.add<Add>(run_twin);
  twins.add<Accumulate>(run_twin);
  twins.add<CopyColumns>(run_twin);
  twins.add_scenario("elementwise", [](Trial& trial, const TrialSizes& sizes) {
    try_elementwise(trial, sizes.rows, sizes.cols);
  });
}

}  // namespace troupe::testing
