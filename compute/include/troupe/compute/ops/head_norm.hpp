#pragma once

#include <troupe/compute/op.hpp>
#include <troupe/compute/ops/heads.hpp>

namespace troupe::compute {

/// RMSNorm over each query head and each key head of every row. The values are copied as they are.
struct HeadNorm {
  static constexpr const char* name = "HeadNorm";

  Heads heads;
  Tensor input;         ///< [R, heads.qkv_cols()]
  Tensor query_weight;  ///< heads.width elements
  Tensor key_weight;    ///< heads.width elements
  Tensor output;        ///< As input.
  float epsilon = 1e-6F;
};

/// Turns the gradient of HeadNorm's output into that of its input, in place. It adds to `d_weights`.
struct HeadNormBackward {
  static constexpr const char* name = "HeadNormBackward";

  HeadNorm forward;  ///< Its output is not used.
  Tensor gradient;   ///< That of the output, which becomes that of the input.
  Tensor d_weights;  ///< F32 [2, heads.width]: of the query weight, and of the key weight
};

namespace detail {

inline void check_head_norm(const ArgumentCheck& arguments, const HeadNorm& op) {
  const DType type = op.heads.check(arguments, op.input);
  arguments.vector("query_weight", op.query_weight, type, op.heads.width);
  arguments.vector("key_weight", op.key_weight, type, op.heads.width);
}

}  // namespace detail

inline void check(const HeadNorm& op) {
  const ArgumentCheck arguments{HeadNorm::name};
  detail::check_head_norm(arguments, op);
  arguments.like("output", op.output, op.input);
}

inline void check(const HeadNormBackward& op) {
  const ArgumentCheck arguments{HeadNormBackward::name};
  detail::check_head_norm(arguments, op.forward);
  arguments.like("gradient", op.gradient, op.forward.input);
  arguments.matrix("d_weights", op.d_weights, DType::F32, 2, op.forward.heads.width);
}

}  // namespace troupe::compute
