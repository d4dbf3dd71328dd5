#include <troupe/compute/ops/scale_columns.hpp>

#include "compute/twins.hpp"

namespace troupe::testing {
namespace {

void run_twin(const ScaleColumns& k) {
  for (std::size_t r = 0; r < k.values.rows; ++r) {
    for (std::size_t c = 0; c < k.values.cols; ++c)
      set(k.values, r, c, get(k.values, r, c) * get(k.scales, r % k.scales.rows, c % k.scales.cols));
  }
}

}  // namespace

void add_scale_columns_twins(Twins& twins) {
  twins.add<ScaleColumns>(run_twin);
  twins.add_scenario("scale columns", [](Trial& trial, const TrialSizes& sizes) {
    trial.device().run(ScaleColumns{trial.working(sizes.rows, 3 * sizes.outputs),
                                    trial.uniform(DType::F32, sizes.rows, sizes.outputs)});
    trial.device().run(ScaleColumns{trial.working(sizes.rows, sizes.cols), trial.uniform(DType::F32, 1, 1)});
  });
}

}  // namespace troupe::testing
