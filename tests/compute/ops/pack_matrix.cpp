#include <troupe/compute/ops/pack_matrix.hpp>

#include "compute/twins.hpp"

namespace troupe::testing {
namespace {

/// The plain device multiplies by a matrix as it is.
void run_twin(const PackMatrix& k) {
  for (std::size_t i = 0; i < k.matrix.size(); ++i) set(k.packed, i, get(k.matrix, i));
}

}  // namespace

void try_packed_matrix(Trial& trial, std::size_t rows, std::size_t inputs, std::size_t outputs) {
  Device& device = trial.device();
  const bool packs = device.has_op<PackMatrix>();
  Tensor weight = trial.working(round_up(outputs, packed_panel_rows), round_up(inputs, 2));
  if (packs) {
    const Tensor packed = trial.opaque(weight.rows, weight.cols);
    device.run(PackMatrix{weight, packed});
    weight = packed;
  }
  const auto output = [&] { return trial.working(rows, weight.rows); };
  const Tensor input = trial.working(rows, weight.cols);
  device.run(Linear{input, weight, trial.working(1, weight.rows), output(), {}, output(), packs});
  device.run(Linear{input, weight, {}, {}, output(), output(), packs});
  device.run(Embed{trial.indices(rows, weight.rows), trial.indices(rows, weight.rows), weight, weight,
                   trial.working(rows, weight.cols), packs, packs});
}

void add_pack_matrix_twins(Twins& twins) {
  twins.add<PackMatrix>(run_twin);
  twins.add_scenario("packed matrix", [](Trial& trial, const TrialSizes& sizes) {
    try_packed_matrix(trial, sizes.rows, sizes.cols, 3 * sizes.outputs);
  });
}

}  // namespace troupe::testing
