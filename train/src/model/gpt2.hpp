#pragma once

#include <troupe/compute/device.hpp>
#include <troupe/train/config.hpp>

#include "model/arena.hpp"
#include "model/parameters.hpp"

#include <vector>

namespace troupe::train {

/// The embeddings, then each block, then the final norm.
[[nodiscard]] Layout gpt2_layout(const ModelShape& shape);

/// Sequences of one length on a device. A shorter one ends in padding, marked by negative tokens:
/// no real token attends to it, so it changes nothing as long as no loss is taken on it.
struct TrunkInput {
  compute::Tensor tokens;     ///< I32 [sequences, length]
  compute::Tensor positions;  ///< I32 [sequences, length], each below the model's context
};

struct TrunkOptions {
  compute::DType type = compute::DType::F32;
  std::size_t most_tokens = 0;  ///< In one pass.
  bool training = true;         ///< Whether to keep what a backward pass needs.
};

/// GPT-2 from tokens to final hidden states. It computes as if it had the only device.
class Gpt2Trunk {
 public:
  Gpt2Trunk(const ModelShape& shape, const TrunkOptions& options, Arena& arena);

  /// About what the constructor takes from the arena, for training.
  [[nodiscard]] static double bytes_per_token(const ModelShape& shape, compute::DType type);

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
    compute::Tensor input;
    Normed before_attention;
    compute::Tensor qkv;
    compute::Tensor attended;
    compute::Tensor attention_statistics;
    compute::Tensor middle;
    Normed before_mlp;
    compute::Tensor pre_gelu;
    compute::Tensor expanded;
  };

  /// The rows of an activation that this pass uses.
  [[nodiscard]] compute::Tensor used(const compute::Tensor& tensor) const;
  [[nodiscard]] const BlockActivations& activations(std::size_t block) const;
  [[nodiscard]] compute::Tensor input_of(std::size_t block) const;

  void normalize(const HeldLayer& layer, std::size_t gain, const compute::Tensor& input,
                 const Normed& normed);
  void normalize_backward(const HeldLayer& layer, std::size_t gain, const compute::Tensor& input,
                          const Normed& normed, const compute::Tensor& d_output,
                          const compute::Tensor& d_residual);
  void project(const HeldLayer& layer, std::size_t matrix, compute::Linear kernel);
  void project_backward(const HeldLayer& layer, std::size_t matrix, compute::LinearBackward kernel);
  void forward_block(const HeldLayer& layer, std::size_t block);
  void backward_block(const HeldLayer& layer, std::size_t block);

  compute::Device& device_;
  ModelShape shape_;
  compute::AttentionShape pass_;
  std::vector<BlockActivations> blocks_;  ///< Just one, shared by every block, unless training.
  compute::Tensor last_output_;
  Normed hidden_;
  compute::Tensor d_stream_;  ///< The gradient of the residual stream.
  compute::Tensor d_branch_;
  compute::Tensor d_qkv_;
  compute::Tensor d_pre_gelu_;
};

}  // namespace troupe::train
