#include <troupe/runtime/error.hpp>
#include <troupe/train/nn/graph.hpp>

#include <algorithm>
#include <utility>

namespace troupe::train::nn {

using compute::DType;

Rows Graph::rows(std::size_t most) {
  most_rows_.push_back(most);
  return static_cast<Rows>(most_rows_.size() - 1);
}

Value Graph::add_value(ValueInfo info) {
  values_.push_back(std::move(info));
  return {*this, values_.size() - 1};
}

Value Graph::value(DType type, Rows rows, std::size_t cols) { return add_value({type, rows, cols}); }

Value Graph::input(DType type, Rows rows, std::size_t cols) {
  if (type == DType::BF16) throw InvalidArgument{"an input is F32 or I32; nn::convert makes BF16 of it"};
  if (cols == 0) throw InvalidArgument{"an input needs at least one column"};
  return add_value({type, rows, cols, ValueInfo::Source::Input});
}

Value Graph::shape_input(Rows rows) {
  return add_value({DType::I32, rows, 1, ValueInfo::Source::ShapeInput});
}

Value Graph::constant(std::vector<float> numbers) {
  for (const Value known : constants_) {
    if (values_[known.id()].constant == numbers) return known;
  }
  const std::size_t count = numbers.size();
  return constants_.emplace_back(
      add_value({DType::F32, rows(1), count, ValueInfo::Source::Constant, false, std::move(numbers)}));
}

Value Graph::add(Node node) {
  if (node.outputs.empty()) throw InvalidArgument{"a node needs an output"};
  for (const Value input : node.inputs) {
    if (&input.graph() != this) throw InvalidArgument{"an op was given values of two graphs"};
  }
  for (const Weight weight : node.weights) {
    if (weight.layer == node.weights.front().layer) continue;
    throw InvalidArgument{"one op uses " + model_[node.weights.front()].name + " and " + model_[weight].name +
                          ", which are in different layers"};
  }
  const Value output = node.outputs.front();
  values_[output.id()].needs_gradient =
      std::ranges::any_of(node.differentiated, &Value::needs_gradient) ||
      (node.passes_gradient_to && node.passes_gradient_to->needs_gradient()) ||
      std::ranges::any_of(node.weights, [&](Weight weight) { return is_trained(weight); });
  nodes_.push_back(std::move(node));
  return output;
}

}  // namespace troupe::train::nn
