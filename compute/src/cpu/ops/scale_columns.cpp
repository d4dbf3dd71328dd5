#include <troupe/compute/ops/scale_columns.hpp>

#include "cpu/cpu_ops.hpp"

namespace troupe::compute {
namespace {

void run_on_cpu(CpuContext& cpu, const ScaleColumns& op) {
  cpu.parallel_for(op.values.rows, [&](Share share) {
    for (std::size_t row = share.begin; row < share.end; ++row) {
      const float* scales = row_of(op.scales, op.scales.rows == 1 ? 0 : row);
      float* values = row_of(op.values, row);
      for (std::size_t first = 0; first < op.values.cols; first += op.scales.cols) {
        for (std::size_t col = 0; col < op.scales.cols; ++col) values[first + col] *= scales[col];
      }
    }
  });
}

}  // namespace

void add_scale_columns_ops(CpuOps& ops) {
  ops.add_in_f32<ScaleColumns>(run_on_cpu,
                               [](ScaleColumns& op) { return Operands{{&op.values}, {&op.values}}; });
}

}  // namespace troupe::compute
