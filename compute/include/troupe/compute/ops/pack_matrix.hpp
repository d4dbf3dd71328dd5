#pragma once

#include <troupe/compute/op.hpp>

namespace troupe::compute {

inline constexpr std::size_t packed_panel_rows = 32;

/// Whether PackMatrix accepts this shape: a positive multiple of 32 rows, and an even number of columns.
[[nodiscard]] constexpr bool can_be_packed(std::size_t rows, std::size_t cols) {
  return rows != 0 && rows % packed_panel_rows == 0 && cols % 2 == 0;
}

/// Copies a matrix that seldom changes into the order that this device multiplies by fastest. Only `Linear`
/// and `Embed` can read the result, and must be told that it is packed. A device that would gain nothing does
/// not have this op.
///
/// PACK-1 (rows are independent): with a packed weight, the bits of a row of a Linear's output do not depend
/// on the other rows, or on how many there are.
struct PackMatrix {
  static constexpr const char* name = "PackMatrix";

  Tensor matrix;  ///< Of a shape that `can_be_packed`.
  Tensor packed;  ///< Of the same shape.
};

inline void check(const PackMatrix& op) {
  const ArgumentCheck arguments{PackMatrix::name};
  arguments.vector("matrix", op.matrix, arguments.working_type("matrix", op.matrix), op.matrix.size());
  arguments.require(can_be_packed(op.matrix.rows, op.matrix.cols),
                    "the rows must be a multiple of 32, and the columns even");
  arguments.like("packed", op.packed, op.matrix);
}

}  // namespace troupe::compute
