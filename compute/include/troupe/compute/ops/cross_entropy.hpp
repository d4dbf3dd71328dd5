#pragma once

#include <troupe/compute/op.hpp>

namespace troupe::compute {

/// losses[i] = -log softmax(logits[i, 0 .. classes))[targets[i]], or 0 where the target is negative.
/// Columns from `classes` on are padding, whatever they hold. A NaN among the rest gives a NaN loss.
struct CrossEntropy {
  static constexpr const char* name = "CrossEntropy";

  Tensor logits;   ///< [R, at least classes]
  Tensor targets;  ///< I32, R elements, each below classes
  Tensor losses;   ///< F32, R elements
  /// Optional, shaped as logits, and may be logits itself. Gets the gradient of
  /// `gradient_scale * sum(losses)`, with zeros in the padding.
  Tensor d_logits;
  std::size_t classes = 0;
  float gradient_scale = 1;
  Tensor row_scales;  ///< F32, R elements, optional: each multiplies its row of d_logits
};

inline void check(const CrossEntropy& op) {
  const ArgumentCheck arguments{CrossEntropy::name};
  const Tensor& logits = op.logits;
  arguments.vector("logits", logits, arguments.working_type("logits", logits), logits.size());
  arguments.require(op.classes > 0 && op.classes <= logits.cols,
                    "classes must be from 1 to the number of columns of logits");
  arguments.vector("targets", op.targets, DType::I32, logits.rows);
  arguments.vector("losses", op.losses, DType::F32, logits.rows);
  if (op.d_logits.present()) arguments.like("d_logits", op.d_logits, logits);
  if (op.row_scales.present()) arguments.vector("row_scales", op.row_scales, DType::F32, logits.rows);
}

}  // namespace troupe::compute
