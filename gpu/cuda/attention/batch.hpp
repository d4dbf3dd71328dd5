#pragma once

#include <troupe/compute/ops/heads.hpp>

#include <cmath>
#include <cstddef>

namespace troupe::gpu {

/// The tensors of attention, with a row for each token. Only the backward pass has the gradients.
struct AttentionTensors {
  compute::Tensor qkv;
  compute::Tensor output;
  compute::Tensor statistics;
  compute::Tensor d_output;
  compute::Tensor d_qkv;

  [[nodiscard]] bool is_backward() const { return d_qkv.present(); }
};

/// Causal attention over sequences of one length. It is not empty.
struct DenseBatch {
  std::size_t sequences = 0;
  std::size_t length = 0;
  compute::Heads heads;
  std::size_t window = 0;
  AttentionTensors tensors;  ///< The statistics are [sequences * heads.queries, length].
};

[[nodiscard]] inline float score_scale(const compute::Heads& heads) {
  return 1 / std::sqrt(static_cast<float>(heads.width));
}

}  // namespace troupe::gpu
