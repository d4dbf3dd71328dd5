#pragma once

#include <troupe/compute/op.hpp>
#include <troupe/compute/rounding.hpp>

namespace troupe::compute {

/// One step of AdamW as PyTorch defines it, on gradients scaled by min(1, clip_norm / (norm + 1e-6)).
/// If the norm is not finite, nothing changes.
struct AdamW {
  static constexpr const char* name = "AdamW";

  Tensor weights;          ///< F32, updated
  Tensor gradients;        ///< F32
  Tensor first_moment;     ///< F32, updated
  Tensor second_moment;    ///< F32, updated
  Tensor rounded;          ///< BF16, optional: gets the new weights
  Tensor squared_norm;     ///< F32, one element: the sum of the squares of the whole model's gradients
  std::uint64_t step = 1;  ///< From 1.
  double learning_rate = 0;
  double beta1 = 0;
  double beta2 = 0;
  double epsilon = 0;
  double weight_decay = 0;
  double clip_norm = 0;  ///< Infinity turns clipping off.
};

inline void check(const AdamW& op) {
  const ArgumentCheck arguments{AdamW::name};
  const std::size_t size = op.weights.size();
  arguments.vector("weights", op.weights, DType::F32, size);
  arguments.vector("gradients", op.gradients, DType::F32, size);
  arguments.vector("first_moment", op.first_moment, DType::F32, size);
  arguments.vector("second_moment", op.second_moment, DType::F32, size);
  if (op.rounded.present()) arguments.vector("rounded", op.rounded, DType::BF16, size);
  arguments.vector("squared_norm", op.squared_norm, DType::F32, 1);
  arguments.require(op.step >= 1, "step counts from 1");
  arguments.require(op.clip_norm > 0, "clip_norm must be above 0");
}

/// AdamW on weights, gradients and moments that are each F32 or BF16. The arithmetic is fp32, and each result
/// that is stored as BF16 is rounded stochastically.
struct MixedAdamW {
  static constexpr const char* name = "MixedAdamW";

  AdamW update;  ///< Its `rounded` is left out, and its two moments have one type.
  /// Its `for_number` 0 rounds the weights, 1 the first moment and 2 the second.
  RoundingNoise noise;
};

inline void check(const MixedAdamW& op) {
  const ArgumentCheck arguments{MixedAdamW::name};
  const AdamW& update = op.update;
  const std::size_t size = update.weights.size();
  arguments.floats("weights", update.weights, size);
  arguments.floats("gradients", update.gradients, size);
  arguments.floats("first_moment", update.first_moment, size);
  arguments.vector("second_moment", update.second_moment, update.first_moment.type, size);
  arguments.vector("squared_norm", update.squared_norm, DType::F32, 1);
  arguments.require(!update.rounded.present(), "rounded must be left out");
  arguments.require(update.step >= 1, "step counts from 1");
  arguments.require(update.clip_norm > 0, "clip_norm must be above 0");
}

}  // namespace troupe::compute
