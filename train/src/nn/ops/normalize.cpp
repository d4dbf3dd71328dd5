#include "nn/ops/shared.hpp"

namespace troupe::train::nn {

Value normalize(Value input, Weight weight, std::optional<Weight> bias, float epsilon) {
  Graph& graph = input.graph();
  require_input(graph.model()[weight].name, input, graph.type(), graph.model()[weight].cols);
  const Value output = graph.like(input);
  const Value statistics = graph.value(compute::DType::F32, input.rows(), 2);
  // The kernel writes every gradient, so those that nobody needs go here.
  const Value unwanted = graph.value(compute::DType::F32, graph.rows(2), input.cols());
  const std::optional<Value> unwanted_d_input =
      input.needs_gradient() ? std::nullopt : std::optional{graph.like(input)};

  const auto forward = [=](const Frame& frame) {
    frame.device().run(compute::LayerNorm{frame[input], frame[weight], frame[bias], frame[output],
                                          frame[statistics], epsilon, !bias});
  };
  const auto backward = [=](const Frame& frame) {
    const auto d_parameter = [&](Weight parameter, std::size_t spare_row) {
      const compute::Tensor gradient = frame.gradient(parameter);
      return gradient.present() ? gradient : frame[unwanted].slice_rows(spare_row, 1);
    };
    const compute::Tensor d_input = unwanted_d_input ? frame[unwanted_d_input] : frame.gradient(input);
    frame.device().run(
        compute::LayerNormBackward{.input = frame[input],
                                   .weight = frame[weight],
                                   .statistics = frame[statistics],
                                   .d_output = frame.gradient(output),
                                   .d_residual = frame.has_terms(input) ? d_input : compute::Tensor{},
                                   .d_input = d_input,
                                   .d_weight = d_parameter(weight, 0),
                                   .d_bias = bias ? d_parameter(*bias, 1) : compute::Tensor{},
                                   .rms = !bias});
  };
  return graph.add({.inputs = {input},
                    .outputs = {output, statistics},
                    .weights = listed<Weight>({weight, bias}),
                    .saved = {input, statistics},
                    .differentiated = {input},
                    .backward_scratch = listed<Value>({unwanted, unwanted_d_input}),
                    .accumulates = true,
                    .forward = forward,
                    .backward = backward});
}

}  // namespace troupe::train::nn
