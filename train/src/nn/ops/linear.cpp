#include <troupe/compute/ops/matmul.hpp>

#include "nn/ops/shared.hpp"

namespace troupe::train::nn {
namespace {

/// Checks the arguments, and makes the result's value.
Value output_of(Value input, const Projection& projection, std::optional<Value> residual) {
  Graph& graph = input.graph();
  const Parameter& weight = graph.model()[projection.weight];
  require_input(weight.name, input, graph.type(), weight.cols);
  const Value output = graph.value(input.type(), input.rows(), weight.rows + weight.padding_rows);
  if (residual) {
    require_input(weight.name + "'s residual", *residual, output.type(), output.cols());
    require_same_rows(weight.name, input, *residual);
  }
  return output;
}

/// A frozen weight's input is not needed again.
std::optional<Value> saved_input(Value input, const Projection& projection) {
  return input.graph().is_trained(projection.weight) ? std::optional{input} : std::nullopt;
}

compute::Linear forward_op(const Frame& frame, Value input, const Projection& projection,
                           std::optional<Value> residual, Value output) {
  compute::Linear op{.input = frame[input], .weight = frame[projection.weight], .output = frame[output]};
  op.packed_weight = input.graph().model()[projection.weight].packed;
  if (projection.adds_terms) {
    op.bias = frame[projection.bias];
    op.residual = frame[residual];
  }
  return op;
}

compute::LinearBackward backward_op(const Frame& frame, std::optional<Value> input,
                                    const Projection& projection, const compute::Tensor& d_output,
                                    const compute::Tensor& d_input) {
  return {.input = frame[input],
          .weight = frame[projection.weight],
          .d_output = d_output,
          .d_input = d_input,
          .d_weight = frame.gradient(projection.weight),
          .d_bias = frame.gradient(projection.bias)};
}

}  // namespace

void run_linear_backward(compute::Device& device, const compute::LinearBackward& op, bool accumulate) {
  if (op.d_weight.present() && op.d_input.present() && !accumulate) {
    device.run(op);
    return;
  }
  const compute::MatrixView d_output{op.d_output};
  if (op.d_bias.present()) device.run(compute::SumRows{op.d_output, op.d_bias});
  if (op.d_weight.present())
    device.run(compute::MatMul{d_output.transposed(), {op.input}, {op.d_weight}, 1, true});
  if (!op.d_input.present()) return;
  device.run(compute::MatMul{d_output, {op.weight}, {op.d_input}, 1, accumulate});
  if (op.input_pre_gelu.present()) device.run(compute::GeluBackward{op.input_pre_gelu, op.d_input});
}

Value linear(Value input, const Projection& projection, std::optional<Value> residual) {
  const Value output = output_of(input, projection, residual);
  const std::optional<Value> saved = saved_input(input, projection);
  const auto forward = [=](const Frame& frame) {
    frame.device().run(forward_op(frame, input, projection, residual, output));
  };
  const auto backward = [=](const Frame& frame) {
    run_linear_backward(frame.device(),
                        backward_op(frame, saved, projection, frame.gradient(output), frame.gradient(input)),
                        frame.has_terms(input));
  };
  return input.graph().add({.inputs = listed<Value>({input, residual}),
                            .outputs = {output},
                            .weights = listed<Weight>({projection.weight, projection.bias}),
                            .saved = listed<Value>({saved}),
                            .differentiated = {input},
                            .passes_gradient_to = residual,
                            .accumulates = true,
                            .forward = forward,
                            .backward = backward});
}

// Two nodes, so that recomputation can leave the second out. The gradient that passes between them is already
// that of the GELU's input.
Value linear_gelu_linear(Value input, const Projection& up, const Projection& down,
                         std::optional<Value> residual) {
  Graph& graph = input.graph();
  const Value hidden = output_of(input, up, std::nullopt);
  const Value pre_gelu = graph.like(hidden);
  const std::optional<Value> saved = saved_input(input, up);
  const auto up_forward = [=](const Frame& frame) {
    compute::Linear op = forward_op(frame, input, up, std::nullopt, hidden);
    op.pre_gelu = frame[pre_gelu];
    frame.device().run(op);
  };
  const auto up_backward = [=](const Frame& frame) {
    run_linear_backward(frame.device(),
                        backward_op(frame, saved, up, frame.gradient(hidden), frame.gradient(input)),
                        frame.has_terms(input));
  };
  graph.add({.inputs = {input},
             .outputs = {hidden, pre_gelu},
             .weights = listed<Weight>({up.weight, up.bias}),
             .saved = listed<Value>({saved}),
             .differentiated = {input},
             .accumulates = true,
             .forward = up_forward,
             .backward = up_backward});

  const Value output = output_of(hidden, down, residual);
  const std::optional<Value> saved_hidden = saved_input(hidden, down);
  const auto down_forward = [=](const Frame& frame) {
    frame.device().run(forward_op(frame, hidden, down, residual, output));
  };
  const auto down_backward = [=](const Frame& frame) {
    compute::LinearBackward op =
        backward_op(frame, saved_hidden, down, frame.gradient(output), frame.gradient(hidden));
    op.input_pre_gelu = frame[pre_gelu];
    run_linear_backward(frame.device(), op);
  };
  return graph.add({.inputs = listed<Value>({hidden, pre_gelu, residual}),
                    .outputs = {output},
                    .weights = listed<Weight>({down.weight, down.bias}),
                    .saved = listed<Value>({saved_hidden, pre_gelu}),
                    .differentiated = {hidden},
                    .passes_gradient_to = residual,
                    .forward = down_forward,
                    .backward = down_backward});
}

}  // namespace troupe::train::nn
