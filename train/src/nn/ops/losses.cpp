#include "nn/ops/shared.hpp"

#include <algorithm>

namespace troupe::train::nn {
namespace {

Value losses_for(Value input, Value targets) {
  require_input("a loss's targets", targets, compute::DType::I32, 1);
  require_same_rows("a loss", input, targets);
  return input.graph().value(compute::DType::F32, input.rows(), 1);
}

}  // namespace

Value cross_entropy(Value logits, Value targets) {
  const Value losses = losses_for(logits, targets);
  const auto run = [=](const Frame& frame) {
    frame.device().run(compute::CrossEntropy{.logits = frame[logits],
                                             .targets = frame[targets],
                                             .losses = frame[losses],
                                             .d_logits = frame.gradient(logits),
                                             .classes = logits.cols(),
                                             .row_scales = frame.gradient(losses)});
  };
  return logits.graph().add({.inputs = {logits, targets},
                             .outputs = {losses},
                             .saved = {logits, targets, losses},
                             .differentiated = {logits},
                             .backward_writes_output = true,
                             .forward = run,
                             .backward = run});
}

Value linear_cross_entropy(Value input, Weight weight, Value targets, std::size_t chunk_rows) {
  Graph& graph = input.graph();
  const Parameter& table = graph.model()[weight];
  require_input(table.name, input, graph.type(), table.cols);
  if (chunk_rows == 0) throw InvalidArgument{"linear_cross_entropy needs chunks of at least one row"};
  const Value losses = losses_for(input, targets);
  const Value logits = graph.value(input.type(), graph.rows(std::min(chunk_rows, graph.most(input.rows()))),
                                   table.rows + table.padding_rows);

  // Only a backward step has the losses' gradient. It turns each chunk of logits into their gradient in
  // place.
  const auto run = [=, classes = table.rows](const Frame& frame) {
    const std::size_t rows = frame[input].rows;
    const std::size_t chunks = std::max<std::size_t>((rows + chunk_rows - 1) / chunk_rows, 1);
    const std::size_t even_rows = std::min(compute::round_up((rows + chunks - 1) / chunks, 16), chunk_rows);
    const bool backward = frame.gradient(losses).present();
    for (std::size_t first = 0; first < rows; first += even_rows) {
      const std::size_t count = std::min(even_rows, rows - first);
      const auto part = [&](const compute::Tensor& whole) {
        return whole.present() ? whole.slice_rows(first, count) : whole;
      };
      const compute::Tensor chunk = frame[logits].slice_rows(0, count);
      frame.device().run(
          compute::Linear{.input = part(frame[input]), .weight = frame[weight], .output = chunk});
      frame.device().run(compute::CrossEntropy{.logits = chunk,
                                               .targets = part(frame[targets]),
                                               .losses = part(frame[losses]),
                                               .d_logits = backward ? chunk : compute::Tensor{},
                                               .classes = classes,
                                               .row_scales = part(frame.gradient(losses))});
      if (!backward) continue;
      run_linear_backward(frame.device(), {.input = part(frame[input]),
                                           .weight = frame[weight],
                                           .d_output = chunk,
                                           .d_input = part(frame.gradient(input)),
                                           .d_weight = frame.gradient(weight)});
    }
  };
  return graph.add({.inputs = {input, targets},
                    .outputs = {losses},
                    .weights = {weight},
                    .saved = {input, targets, losses},
                    .differentiated = {input},
                    .forward_scratch = {logits},
                    .backward_scratch = {logits},
                    .backward_writes_output = true,
                    .forward = run,
                    .backward = run});
}

}  // namespace troupe::train::nn
