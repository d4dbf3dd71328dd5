#pragma once

#include <troupe/compute/op.hpp>

namespace troupe::compute {

/// output[i] = token_table[tokens[i]] + position_table[positions[i]].
/// A negative index marks padding and picks zeros. The caller keeps indices below the table's rows.
struct Embed {
  static constexpr const char* name = "Embed";

  Tensor tokens;                    ///< I32, R elements
  Tensor positions;                 ///< I32, R elements; optional, together with position_table
  Tensor token_table;               ///< [any, C]
  Tensor position_table;            ///< [any, C]
  Tensor output;                    ///< [R, C]
  bool packed_token_table = false;  ///< Whether it comes from this device's `PackMatrix`.
  bool packed_position_table = false;
};

inline void check(const Embed& op) {
  const ArgumentCheck arguments{Embed::name};
  const Tensor& output = op.output;
  const DType type = arguments.working_type("output", output);
  arguments.vector("tokens", op.tokens, DType::I32, output.rows);
  arguments.matrix("token_table", op.token_table, type, op.token_table.rows, output.cols);
  if (!op.positions.present() && !op.position_table.present()) return;
  arguments.vector("positions", op.positions, DType::I32, output.rows);
  arguments.matrix("position_table", op.position_table, type, op.position_table.rows, output.cols);
}

/// d_table[indices[i]] += d_output[i], for each index that is not negative. Indices may repeat.
struct EmbedBackward {
  static constexpr const char* name = "EmbedBackward";

  Tensor indices;   ///< I32, R elements
  Tensor d_output;  ///< [R, C]
  Tensor d_table;   ///< F32 [any, C]
};

inline void check(const EmbedBackward& op) {
  const ArgumentCheck arguments{EmbedBackward::name};
  const Tensor& d_output = op.d_output;
  arguments.vector("d_output", d_output, arguments.working_type("d_output", d_output), d_output.size());
  arguments.vector("indices", op.indices, DType::I32, d_output.rows);
  arguments.matrix("d_table", op.d_table, DType::F32, op.d_table.rows, d_output.cols);
}

}  // namespace troupe::compute
