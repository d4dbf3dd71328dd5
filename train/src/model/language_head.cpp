#include "model/language_head.hpp"

namespace troupe::train {

using compute::Tensor;

LanguageHead::LanguageHead(const Parameter& token_table, const TrunkOptions& options, Arena& arena)
    : device_{arena.device()},
      vocabulary_{token_table.rows},
      logits_{arena.take(options.type, options.most_tokens, token_table.rows + token_table.padding_rows)},
      losses_{arena.take(compute::DType::F32, 1, options.most_tokens)},
      d_hidden_{options.training ? arena.take(options.type, options.most_tokens, token_table.cols)
                                 : Tensor{}} {}

Tensor LanguageHead::logits(Parameters& parameters, const Tensor& hidden) {
  const HeldLayer tables{parameters, 0, Pass::Forward};
  const Tensor result = logits_.slice_rows(0, hidden.rows);
  device_.run(compute::Linear{.input = hidden, .weight = tables.weight(0), .output = result});
  return result;
}

void LanguageHead::add_cross_entropy(compute::CrossEntropy kernel, const Tensor& total) {
  kernel.losses = losses_.slice(0, kernel.logits.rows);
  kernel.classes = vocabulary_;
  device_.run(kernel);
  device_.run(compute::Sum{kernel.losses, total});
}

void LanguageHead::add_losses(Parameters& parameters, const Tensor& hidden, const Tensor& targets,
                              const Tensor& total) {
  add_cross_entropy({.logits = logits(parameters, hidden), .targets = targets}, total);
}

Tensor LanguageHead::learn(Parameters& parameters, const Tensor& hidden, const Tensor& targets,
                           const Tensor& total, float scale) {
  const Tensor in_place = logits(parameters, hidden);
  add_cross_entropy({.logits = in_place, .targets = targets, .d_logits = in_place, .gradient_scale = scale},
                    total);
  const HeldLayer tables{parameters, 0, Pass::Backward};
  const Tensor d_hidden = d_hidden_.slice_rows(0, hidden.rows);
  device_.run(compute::LinearBackward{.input = hidden,
                                      .weight = tables.weight(0),
                                      .d_output = in_place,
                                      .d_input = d_hidden,
                                      .d_weight = tables.gradient(0)});
  return d_hidden;
}

}  // namespace troupe::train
