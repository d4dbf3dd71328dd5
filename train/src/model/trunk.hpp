#pragma once

#include <troupe/compute/device.hpp>
#include <troupe/train/config.hpp>

#include "model/arena.hpp"
#include "model/layout.hpp"
#include "model/projector.hpp"

#include <memory>
#include <span>
#include <vector>

namespace troupe::train {

[[nodiscard]] constexpr compute::DType working_type(Precision precision) {
  return precision == Precision::Bf16 ? compute::DType::BF16 : compute::DType::F32;
}

/// Sequences of one length on a device. A shorter one ends in padding, marked by negative tokens:
/// no real token attends to it, so it changes nothing as long as no loss is taken on it.
struct TrunkInput {
  compute::Tensor tokens;     ///< I32 [sequences, length]
  compute::Tensor positions;  ///< I32 [sequences, length], each below the model's context
  /// Optional, one for each block. They get the keys and values of each position that is not negative.
  std::span<const compute::KeyValueCache> caches;
  bool continues = false;  ///< Whether the tokens follow those in the caches, and attend to them.
};

struct TrunkOptions {
  compute::DType type = compute::DType::F32;
  std::size_t most_tokens = 0;  ///< In one pass.
  bool training = true;         ///< Whether to keep what a backward pass needs.
  /// Keeps only each block's input, and runs the block forward again on the way back.
  bool recompute = false;
  std::shared_ptr<Projector> projector;  ///< Only for a model that is spread over devices, and not trained.

  [[nodiscard]] std::shared_ptr<Projector> projector_on(compute::Device& device) const {
    return projector ? projector : std::make_shared<Projector>(device);
  }
};

/// A GPT-2 or a Llama, from tokens to final hidden states. It computes as if it had the only device.
class Trunk {
 public:
  Trunk(const ModelShape& shape, const TrunkOptions& options, Arena& arena);

  /// About what the constructor takes from the arena.
  [[nodiscard]] static double bytes(const ModelShape& shape, const TrunkOptions& options);

  /// Returns a row for each token, valid until the next call.
  compute::Tensor forward(Parameters& parameters, const TrunkInput& input);

  /// Adds the gradients of the last forward pass, given that of its result, and finishes every layer's.
  void backward(Parameters& parameters, const TrunkInput& input, const compute::Tensor& d_hidden);

 private:
  struct Normed {
    compute::Tensor output;
    compute::Tensor statistics;
  };
  struct BlockActivations {
    Normed before_attention;
    compute::Tensor qkv;
    compute::Tensor attended;
    compute::Tensor attention_statistics;
    compute::Tensor middle;
    Normed before_mlp;
    compute::Tensor pre_activation;
    compute::Tensor expanded;
  };

  /// The rows of an activation that this pass uses.
  [[nodiscard]] compute::Tensor used(const compute::Tensor& tensor) const;
  [[nodiscard]] const BlockActivations& activations(std::size_t block) const;
  [[nodiscard]] compute::Tensor input_of(std::size_t block) const;
  [[nodiscard]] compute::Rotation rotation(const TrunkInput& input) const;
  /// Each is left out in a Llama.
  [[nodiscard]] compute::Tensor bias(const HeldLayer& layer, Role role) const;
  [[nodiscard]] compute::Tensor d_bias(const HeldLayer& layer, Role role) const;

  void normalize(const HeldLayer& layer, Role role, const compute::Tensor& input, const Normed& normed);
  void normalize_backward(const HeldLayer& layer, Role role, const compute::Tensor& input,
                          const Normed& normed, const compute::Tensor& d_output,
                          const compute::Tensor& d_residual);
  void project(const HeldLayer& layer, Role role, compute::Linear kernel);
  void project_backward(const HeldLayer& layer, Role role, compute::LinearBackward kernel);
  void attend(const HeldLayer& layer, std::size_t block, const TrunkInput& input);
  void attend_backward(const HeldLayer& layer, std::size_t block, const TrunkInput& input);
  /// The feed-forward network up to its last product, which a backward pass does not need.
  void expand(const HeldLayer& layer, std::size_t block);
  void feed_backward(const HeldLayer& layer, std::size_t block);
  void embed_backward(const HeldLayer& tables, const TrunkInput& input);

  compute::Device& device_;
  std::shared_ptr<Projector> projector_;
  ModelShape shape_;
  compute::AttentionShape pass_;
  std::vector<compute::Tensor> streams_;  ///< Each block's input and the last one's output, or just one.
  std::vector<BlockActivations> blocks_;  ///< One for each block, or just one that they share.
  Normed hidden_;
  std::vector<float> host_frequencies_;
  compute::Tensor frequencies_;
  compute::Tensor grouped_;   ///< A Llama's unturned queries, keys and values, or their gradient.
  compute::Tensor d_stream_;  ///< The gradient of the residual stream.
  compute::Tensor d_branch_;
  compute::Tensor d_attended_;
  compute::Tensor d_qkv_;
  compute::Tensor d_pre_activation_;
  compute::Tensor d_expanded_;
  compute::Tensor d_padding_;
};

}  // namespace troupe::train
