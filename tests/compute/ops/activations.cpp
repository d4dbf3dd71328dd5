#include <troupe/compute/ops/activations.hpp>

#include "compute/twins.hpp"

namespace troupe::testing {
namespace {

double plain_silu(double x) { return x / (1 + std::exp(-x)); }

void run_twin(const SwiGlu& k) {
  for (std::size_t r = 0; r < k.output.rows; ++r) {
    for (std::size_t c = 0; c < k.output.cols; ++c) {
      set(k.output, r, c, plain_silu(get(k.input, r, c)) * get(k.input, r, k.output.cols + c));
    }
  }
}

void run_twin(const SwiGluBackward& k) {
  const std::size_t cols = k.d_output.cols;
  for (std::size_t r = 0; r < k.d_output.rows; ++r) {
    for (std::size_t c = 0; c < cols; ++c) {
      const double gate = get(k.input, r, c);
      const double derivative = (plain_silu(gate + 1e-6) - plain_silu(gate - 1e-6)) / 2e-6;
      set(k.d_input, r, c, get(k.d_output, r, c) * derivative * get(k.input, r, cols + c));
      set(k.d_input, r, cols + c, get(k.d_output, r, c) * plain_silu(gate));
    }
  }
}

void run_twin(const Gelu& k) {
  for (std::size_t i = 0; i < k.input.size(); ++i) set(k.output, i, plain_gelu(get(k.input, i)));
}

void run_twin(const GeluBackward& k) {
  for (std::size_t i = 0; i < k.input.size(); ++i)
    set(k.gradient, i, get(k.gradient, i) * plain_gelu_derivative(get(k.input, i)));
}

}  // namespace

void try_activations(Trial& trial, std::size_t rows, std::size_t cols) {
  const Tensor input = trial.working(rows, 2 * cols, 12);
  trial.device().run(SwiGlu{input, trial.working(rows, cols)});
  trial.device().run(SwiGluBackward{input, trial.working(rows, cols), trial.working(rows, 2 * cols)});
  trial.device().run(Gelu{input, trial.working(rows, 2 * cols)});
  trial.device().run(GeluBackward{input, trial.working(rows, 2 * cols)});
}

void add_activations_twins(Twins& twins) {
  twins.add<SwiGlu>(run_twin);
  twins.add<SwiGluBackward>(run_twin);
  twins.add<Gelu>(run_twin);
  twins.add<GeluBackward>(run_twin);
  twins.add_scenario("activations", [](Trial& trial, const TrialSizes& sizes) {
    try_activations(trial, sizes.rows, sizes.cols);
  });
}

}  // namespace troupe::testing
