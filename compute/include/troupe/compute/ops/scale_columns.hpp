#pragma once

#include <troupe/compute/op.hpp>

namespace troupe::compute {

/// values[r, c] *= scales[r, c % scales.cols], in place. If `scales` has one row, every row takes that.
struct ScaleColumns {
  static constexpr const char* name = "ScaleColumns";

  Tensor values;  ///< [R, a multiple of C]
  Tensor scales;  ///< F32 [R or 1, C]
};

inline void check(const ScaleColumns& op) {
  const ArgumentCheck arguments{ScaleColumns::name};
  arguments.vector("values", op.values, arguments.working_type("values", op.values), op.values.size());
  arguments.require(op.scales.cols > 0 && op.values.cols % op.scales.cols == 0,
                    "the columns of scales must divide those of values");
  arguments.matrix("scales", op.scales, DType::F32, op.scales.rows == 1 ? 1 : op.values.rows, op.scales.cols);
}

}  // namespace troupe::compute
