#include <troupe/compute/ops/scale_columns.hpp>

#include "nn/ops/shared.hpp"

namespace troupe::train::nn {

Value add(Value left, Value right) {
  require_input("add", right, left.type(), left.cols());
  require_same_rows("add", left, right);
  const Value sum = left.graph().like(left);
  return left.graph().add(
      {.inputs = {left, right},
       .outputs = {sum},
       .differentiated = {right},
       .passes_gradient_to = left,
       .memory = Node::Memory::InPlace,
       .forward =
           [=](const Frame& frame) { frame.device().run(compute::Accumulate{frame[right], frame[sum]}); },
       .backward =
           [=](const Frame& frame) {
             if (right.needs_gradient())
               frame.device().run(compute::Convert{frame.gradient(sum), frame.gradient(right)});
           }});
}

Value convert(Value input, compute::DType type) {
  if (input.type() == type) return input;
  if (input.type() == compute::DType::I32 || type == compute::DType::I32)
    throw InvalidArgument{"convert takes and gives F32 or BF16"};
  const Value output = input.graph().value(type, input.rows(), input.cols());
  return input.graph().add(
      {.inputs = {input},
       .outputs = {output},
       .differentiated = {input},
       .forward =
           [=](const Frame& frame) { frame.device().run(compute::Convert{frame[input], frame[output]}); },
       .backward =
           [=](const Frame& frame) {
             frame.device().run(compute::Convert{frame.gradient(output), frame.gradient(input)});
           }});
}

Value scale_columns(Value input, Value scales) {
  require_input("scale_columns", scales, compute::DType::F32, scales.cols());
  if (input.cols() % scales.cols() != 0)
    throw InvalidArgument{"scale_columns needs scales whose columns divide those of its input"};
  const Value output = input.graph().like(input);
  const auto scale = [=](const Frame& frame, const compute::Tensor& values) {
    frame.device().run(compute::ScaleColumns{values, frame[scales]});
  };
  return input.graph().add({.inputs = {input, scales},
                            .outputs = {output},
                            .saved = {scales},
                            .passes_gradient_to = input,
                            .memory = Node::Memory::InPlace,
                            .forward = [=](const Frame& frame) { scale(frame, frame[output]); },
                            .backward = [=](const Frame& frame) { scale(frame, frame.gradient(output)); }});
}

Value gelu(Value input) {
  require_input("gelu", input, input.graph().type(), input.cols());
  const Value output = input.graph().like(input);
  return input.graph().add(
      {.inputs = {input},
       .outputs = {output},
       .saved = {input},
       .passes_gradient_to = input,
       .forward = [=](const Frame& frame) { frame.device().run(compute::Gelu{frame[input], frame[output]}); },
       .backward =
           [=](const Frame& frame) {
             frame.device().run(compute::GeluBackward{frame[input], frame.gradient(output)});
           }});
}

Value swiglu(Value input) {
  require_input("swiglu", input, input.graph().type(), compute::round_up(input.cols(), 2));
  const Value output = input.graph().value(input.type(), input.rows(), input.cols() / 2);
  return input.graph().add(
      {.inputs = {input},
       .outputs = {output},
       .saved = {input},
       .differentiated = {input},
       .forward =
           [=](const Frame& frame) { frame.device().run(compute::SwiGlu{frame[input], frame[output]}); },
       .backward =
           [=](const Frame& frame) {
             frame.device().run(
                 compute::SwiGluBackward{frame[input], frame.gradient(output), frame.gradient(input)});
           }});
}

}  // namespace troupe::train::nn
