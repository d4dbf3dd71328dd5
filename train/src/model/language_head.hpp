#pragma once

#include "model/trunk.hpp"

namespace troupe::train {

/// Predicts the next token from hidden states. Its matrix is one of layer 0's tables.
class LanguageHead {
 public:
  LanguageHead(const ModelShape& shape, const TrunkOptions& options, Arena& arena);

  /// Returns a row for each row of `hidden`. Columns past the vocabulary are padding.
  compute::Tensor logits(Parameters& parameters, const compute::Tensor& hidden);

  /// Returns each row's cross-entropy as F32, valid until the next call. A negative target has none.
  compute::Tensor losses(Parameters& parameters, const compute::Tensor& hidden,
                         const compute::Tensor& targets);

  /// Adds those losses to the F32 scalar `total`.
  void add_losses(Parameters& parameters, const compute::Tensor& hidden, const compute::Tensor& targets,
                  const compute::Tensor& total);

  /// As add_losses, and goes on backward from `scale` times their sum, in which each counts as often as the
  /// optional F32 `row_scales` say. Returns the gradient of `hidden`.
  compute::Tensor learn(Parameters& parameters, const compute::Tensor& hidden, const compute::Tensor& targets,
                        const compute::Tensor& total, float scale, const compute::Tensor& row_scales = {});

 private:
  compute::Tensor cross_entropy(compute::CrossEntropy kernel);

  compute::Device& device_;
  std::shared_ptr<Projector> projector_;
  std::size_t vocabulary_;
  std::size_t table_;
  compute::Tensor logits_;
  compute::Tensor losses_;
  compute::Tensor d_hidden_;
};

}  // namespace troupe::train
