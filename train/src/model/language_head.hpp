#pragma once

#include "model/gpt2.hpp"

namespace troupe::train {

/// Predicts the next token from hidden states. Its matrix is the token table: layer 0's first parameter.
class LanguageHead {
 public:
  LanguageHead(const Parameter& token_table, const TrunkOptions& options, Arena& arena);

  /// Returns a row for each row of `hidden`. Columns past the vocabulary are padding.
  compute::Tensor logits(Parameters& parameters, const compute::Tensor& hidden);

  /// Adds each row's cross-entropy to the F32 scalar `total`. A negative target has none.
  void add_losses(Parameters& parameters, const compute::Tensor& hidden, const compute::Tensor& targets,
                  const compute::Tensor& total);

  /// As add_losses, and goes on backward from `scale` times their sum. Returns the gradient of `hidden`.
  compute::Tensor learn(Parameters& parameters, const compute::Tensor& hidden, const compute::Tensor& targets,
                        const compute::Tensor& total, float scale);

 private:
  void add_cross_entropy(compute::CrossEntropy kernel, const compute::Tensor& total);

  compute::Device& device_;
  std::size_t vocabulary_;
  compute::Tensor logits_;
  compute::Tensor losses_;
  compute::Tensor d_hidden_;
};

}  // namespace troupe::train
