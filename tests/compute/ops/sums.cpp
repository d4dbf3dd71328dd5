#include <troupe/compute/ops/sums.hpp>

#include "compute/twins.hpp"

namespace troupe::testing {
namespace {

void run_twin(const Sum& k) {
  const double power = k.squares ? 2 : 1;
  increase(k.total, 0,
           sum_over(k.input.size(), [&](std::size_t i) { return std::pow(get(k.input, i), power); }));
}

void run_twin(const SumSquares& k) { run_twin(Sum{k.input, k.total, true}); }

void run_twin(const SumRows& k) {
  for (std::size_t c = 0; c < k.input.cols; ++c)
    increase(k.total, c, sum_over(k.input.rows, [&](std::size_t r) { return get(k.input, r, c); }));
}

}  // namespace

void try_sums(Trial& trial, std::size_t rows, std::size_t cols) {
  const Tensor input = trial.uniform(DType::F32, rows, cols, -1, 2);
  const Tensor narrow = trial.working(rows, cols);
  trial.device().run(Sum{input, trial.uniform(DType::F32, 1, 1)});
  trial.device().run(Sum{input, trial.uniform(DType::F32, 1, 1), true});
  trial.device().run(SumSquares{narrow, trial.uniform(DType::F32, 1, 1)});
  trial.device().run(SumRows{narrow, trial.uniform(DType::F32, 1, cols)});
}

void add_sums_twins(Twins& twins) {
  twins.add<Sum>(run_twin);
  twins.add<SumSquares>(run_twin);
  twins.add<SumRows>(run_twin);
  twins.add_scenario("sums",
                     [](Trial& trial, const TrialSizes& sizes) { try_sums(trial, sizes.rows, sizes.cols); });
}

}  // namespace troupe::testing
