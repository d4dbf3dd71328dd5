#pragma once

#include <troupe/compute/collective.hpp>
#include <troupe/train/nn/ops.hpp>

namespace troupe::train::nn {

/// How one rank holds a model that is spread over several. Modules compute as if they had the only device,
/// and call this for each step that depends on where the weights are. This base class keeps every weight on
/// one rank.
class Sharding {
 public:
  Sharding() = default;
  Sharding(const Sharding&) = delete;
  Sharding& operator=(const Sharding&) = delete;
  virtual ~Sharding() = default;

  /// What this rank holds of a parameter; nothing stands for all of it.
  [[nodiscard]] virtual std::optional<Slices> part_of(const Parameter& /*parameter*/, std::size_t /*layer*/,
                                                      const Division& /*division*/) const {
    return std::nullopt;
  }

  /// Records an embedding lookup. An override must give the result of `embed` on the whole table, using the
  /// parts that the ranks hold.
  [[nodiscard]] virtual Value look_up(const Lookup& lookup) const { return embed(lookup); }
  /// Records a linear layer. An override multiplies by this rank's part of the weight, and records any
  /// exchange with other ranks. If it sums the ranks' results, the bias and residual must count only once.
  [[nodiscard]] virtual Value project(Value input, const Projection& projection,
                                      std::optional<Value> residual) const {
    return linear(input, projection, residual);
  }
  /// Records `up`, a GELU and `down`, and adds the residual. An override has the same duties as for
  /// `project`.
  [[nodiscard]] virtual Value project_through_gelu(Value input, const Projection& up, const Projection& down,
                                                   std::optional<Value> residual) const {
    return linear_gelu_linear(input, up, down, residual);
  }
  /// For a value that every rank has, and that is about to meet a weight with this division.
  [[nodiscard]] virtual Value fan_out(Value input, const Division& /*division*/) const { return input; }
  /// The ranks among which attention heads are divided, if they are.
  [[nodiscard]] virtual compute::Collective* tensor_group() const { return nullptr; }

  /// Whether this rank takes part in a layer.
  [[nodiscard]] virtual bool computes(std::size_t /*layer*/) const { return true; }
  /// Brings the output of the layer before to the ranks that compute `layer`.
  [[nodiscard]] virtual Value hand_over(Value input, std::size_t /*layer*/) const { return input; }

  using Attention = std::function<Value(Value qkv, const compute::Heads& heads)>;
  /// For inference: applies `attention` to the heads whose cache this rank holds.
  [[nodiscard]] virtual Value attend(Value qkv, const compute::Heads& heads,
                                     const Attention& attention) const {
    return attention(qkv, heads);
  }
};

}  // namespace troupe::train::nn
