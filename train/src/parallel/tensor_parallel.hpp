#pragma once

#include <troupe/train/nn/sharding.hpp>

namespace troupe::train {

/// Tensor parallelism as in Megatron-LM. Of a pair of linear layers, each rank has some outputs of the first
/// and the same inputs of the second. So the pair needs one all-reduce in the forward pass, and one in the
/// backward pass.
///
/// TENSOR-1 (whole is the same): what is not divided gets the same bits on every rank, gradients included.
class TensorParallel final : public nn::Sharding {
 public:
  /// `group` must outlive this.
  explicit TensorParallel(compute::Collective& group) : group_{group} {}

  /// A pair that has fewer units than there are ranks stays whole.
  [[nodiscard]] std::optional<nn::Slices> part_of(const Parameter& parameter, std::size_t layer,
                                                  const nn::Division& division) const override;
  [[nodiscard]] nn::Value project(nn::Value input, const nn::Projection& projection,
                                  std::optional<nn::Value> residual) const override;
  [[nodiscard]] nn::Value project_through_gelu(nn::Value input, const nn::Projection& up,
                                               const nn::Projection& down,
                                               std::optional<nn::Value> residual) const override;
  [[nodiscard]] nn::Value fan_out(nn::Value input, const nn::Division& division) const override;
  [[nodiscard]] compute::Collective* tensor_group() const override { return &group_; }

 private:
  [[nodiscard]] bool divides(const nn::Division& division, nn::Division::Along along) const;
  [[nodiscard]] nn::Projection own_share(nn::Projection projection) const;
  [[nodiscard]] nn::Value sum_shares(nn::Value share, const nn::Division& division) const;

  compute::Collective& group_;
};

}  // namespace troupe::train
