#include "model/language_head.hpp"

namespace troupe::train {

using compute::Tensor;

LanguageHead::LanguageHead(const ModelShape& shape, const TrunkOptions& options, Arena& arena)
    : device_{arena.device()},
      projector_{options.projector_on(device_)},
      vocabulary_{shape.vocabulary},
      table_{head_table(shape)},
      logits_{arena.take(options.type, options.most_tokens, padded_vocabulary(shape))},
      losses_{arena.take(compute::DType::F32, 1, options.most_tokens)},
      d_hidden_{options.training ? arena.take(options.type, options.most_tokens, shape.width) : Tensor{}} {}

Tensor LanguageHead::logits(Parameters& parameters, const Tensor& hidden) {
  const HeldLayer tables{parameters, 0, Pass::Forward};
  const Tensor result = logits_.slice_rows(0, hidden.rows);
  projector_->project_to(vocabulary_, {.input = hidden, .weight = tables.weight(table_), .output = result});
  return result;
}

Tensor LanguageHead::cross_entropy(compute::CrossEntropy kernel) {
  kernel.losses = losses_.slice(0, kernel.logits.rows);
  kernel.classes = vocabulary_;
  device_.run(kernel);
  return kernel.losses;
}

Tensor LanguageHead::losses(Parameters& parameters, const Tensor& hidden, const Tensor& targets) {
  return cross_entropy({.logits = logits(parameters, hidden), .targets = targets});
}

void LanguageHead::add_losses(Parameters& parameters, const Tensor& hidden, const Tensor& targets,
                              const Tensor& total) {
  device_.run(compute::Sum{losses(parameters, hidden, targets), total});
}

Tensor LanguageHead::learn(Parameters& parameters, const Tensor& hidden, const Tensor& targets,
                           const Tensor& total, float scale, const Tensor& row_scales) {
  const Tensor in_place = logits(parameters, hidden);
  const Tensor each = cross_entropy({.logits = in_place,
                                     .targets = targets,
                                     .d_logits = in_place,
                                     .gradient_scale = scale,
                                     .row_scales = row_scales});
  device_.run(compute::Sum{each, total});
  const HeldLayer tables{parameters, 0, Pass::Backward};
  const Tensor d_hidden = d_hidden_.slice_rows(0, hidden.rows);
  device_.run(compute::LinearBackward{.input = hidden,
                                      .weight = tables.weight(table_),
                                      .d_output = in_place,
                                      .d_input = d_hidden,
                                      .d_weight = tables.gradient(table_)});
  return d_hidden;
}

}  // namespace troupe::train
