#include <troupe/compute/ops/linear.hpp>

#include "compute/twins.hpp"

namespace troupe::testing {
namespace {

void run_twin(const Linear& k) {
  for (std::size_t r = 0; r < k.output.rows; ++r) {
    for (std::size_t n = 0; n < k.output.cols; ++n) {
      const double sum = get(k.bias, n) + get(k.residual, r, n) + sum_over(k.input.cols, [&](std::size_t c) {
                           return get(k.input, r, c) * get(k.weight, n, c);
                         });
      set(k.pre_gelu, r, n, sum);
      set(k.output, r, n, k.pre_gelu.present() ? plain_gelu(sum) : sum);
    }
  }
}

void run_twin(const LinearBackward& k) {
  const std::size_t rows = k.input.rows;
  for (std::size_t n = 0; n < k.weight.rows; ++n) {
    increase(k.d_bias, n, sum_over(rows, [&](std::size_t r) { return get(k.d_output, r, n); }));
    for (std::size_t c = 0; c < k.weight.cols; ++c) {
      increase(k.d_weight, n * k.weight.cols + c,
               sum_over(rows, [&](std::size_t r) { return get(k.d_output, r, n) * get(k.input, r, c); }));
    }
  }
  for (std::size_t r = 0; r < rows; ++r) {
    for (std::size_t c = 0; c < k.weight.cols; ++c) {
      const double derivative =
          k.input_pre_gelu.present() ? plain_gelu_derivative(get(k.input_pre_gelu, r, c)) : 1;
      set(k.d_input, r, c, derivative * sum_over(k.weight.rows, [&](std::size_t n) {
                             return get(k.d_output, r, n) * get(k.weight, n, c);
                           }));
    }
  }
}

}  // namespace

void try_linear(Trial& trial, std::size_t rows, std::size_t inputs, std::size_t outputs) {
  Device& device = trial.device();
  const Tensor input = trial.working(rows, inputs);
  const Tensor weight = trial.working(outputs, inputs);
  const Tensor bias = trial.working(1, outputs);
  const auto result = [&] { return trial.working(rows, outputs); };
  device.run(Linear{.input = input, .weight = weight, .output = result()});
  device.run(
      Linear{.input = input, .weight = weight, .bias = bias, .residual = result(), .output = result()});
  device.run(
      Linear{.input = input, .weight = weight, .bias = bias, .pre_gelu = result(), .output = result()});
  for (const bool fused : {false, true}) {
    device.run(LinearBackward{.input = input,
                              .weight = weight,
                              .input_pre_gelu = fused ? trial.working(rows, inputs, 12) : Tensor{},
                              .d_output = result(),
                              .d_input = trial.working(rows, inputs),
                              .d_weight = trial.uniform(DType::F32, outputs, inputs),
                              .d_bias = fused ? trial.uniform(DType::F32, 1, outputs) : Tensor{}});
  }
}

void add_linear_twins(Twins& twins) {
  twins.add<Linear>(run_twin);
  twins.add<LinearBackward>(run_twin);
  twins.add_scenario("linear", [](Trial& trial, const TrialSizes& sizes) {
    try_linear(trial, sizes.rows, sizes.cols, sizes.outputs);
  });
}

}  // namespace troupe::testing
