#include <troupe/compute/ops/matmul.hpp>

#include "compute/twins.hpp"

namespace troupe::testing {
namespace {

double element_of(const MatrixView& view, std::size_t row, std::size_t col) {
  if (view.is_transposed) std::swap(row, col);
  return get(view.whole, row, view.first_col + col);
}

void run_twin(const MatMul& k) {
  for (std::size_t r = 0; r < k.output.rows(); ++r) {
    for (std::size_t c = 0; c < k.output.cols(); ++c) {
      const double sum = sum_over(
          k.left.cols(), [&](std::size_t i) { return element_of(k.left, r, i) * element_of(k.right, i, c); });
      set(k.output.whole, r, k.output.first_col + c,
          k.scale * sum + (k.accumulate ? element_of(k.output, r, c) : 0));
    }
  }
}

}  // namespace

void try_matmul(Trial& trial, std::size_t rows, std::size_t depth, std::size_t cols) {
  for (const unsigned variant : {0U, 1U, 2U, 3U}) {
    const std::size_t margin = variant % 3 == 0 ? 0 : 8;
    const auto operand = [&](std::size_t height, std::size_t width, bool transposed) {
      if (transposed) std::swap(height, width);
      return MatrixView{trial.working(height, width + 2 * margin), margin, width, transposed};
    };
    const MatrixView left = operand(rows, depth, variant >= 2);
    const MatrixView right = operand(depth, cols, variant % 2 == 1);
    MatrixView output = operand(rows, cols, false);
    trial.device().run(MatMul{left, right, output, variant == 0 ? 1 : 0.5F, variant == 1});
    output.whole = trial.uniform(DType::F32, rows, output.whole.cols);
    trial.device().run(MatMul{left, right, output, 2, variant != 1});
  }
}

void add_matmul_twins(Twins& twins) {
  twins.add<MatMul>(run_twin);
  twins.add_scenario("matmul", [](Trial& trial, const TrialSizes& sizes) {
    try_matmul(trial, sizes.rows, sizes.cols, sizes.outputs);
  });
  twins.add_scenario("matmul over the rows", [](Trial& trial, const TrialSizes& sizes) {
    try_matmul(trial, sizes.outputs, sizes.rows, sizes.cols);
  });
}

}  // namespace troupe::testing
