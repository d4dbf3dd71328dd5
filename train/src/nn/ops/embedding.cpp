#include "nn/ops/shared.hpp"

namespace troupe::train::nn {

Value embed(const Lookup& lookup) {
  Graph& graph = lookup.indices.graph();
  const Parameter& table = graph.model()[lookup.table];
  require_input(table.name, lookup.indices, compute::DType::I32, 1);
  if (lookup.positions.has_value() != lookup.position_table.has_value())
    throw InvalidArgument{"embed takes positions together with their table"};
  const Value output = graph.value(graph.type(), lookup.indices.rows(), table.cols);
  const Value padding_row = graph.value(compute::DType::F32, graph.rows(1), table.cols);

  const bool packed = table.packed;
  const bool packed_positions = lookup.position_table && graph.model()[*lookup.position_table].packed;
  const auto forward = [=](const Frame& frame) {
    frame.device().run(compute::Embed{frame[lookup.indices], frame[lookup.positions], frame[lookup.table],
                                      frame[lookup.position_table], frame[output], packed, packed_positions});
  };
  const auto backward = [=](const Frame& frame) {
    compute::Device& device = frame.device();
    if (const compute::Tensor d_table = frame.gradient(lookup.table); d_table.present()) {
      // The padding row is put back as it was, which keeps what a tied head has added to it.
      const std::optional<std::size_t> padding = lookup.padding_index;
      if (padding) device.run(compute::Convert{d_table.slice_rows(*padding, 1), frame[padding_row]});
      device.run(compute::EmbedBackward{frame[lookup.indices], frame.gradient(output), d_table});
      if (padding) device.run(compute::Convert{frame[padding_row], d_table.slice_rows(*padding, 1)});
    }
    if (const compute::Tensor d_table = frame.gradient(lookup.position_table); d_table.present()) {
      device.run(compute::EmbedBackward{frame[lookup.positions], frame.gradient(output), d_table});
    }
  };
  const std::vector<Value> indices = listed<Value>({lookup.indices, lookup.positions});
  return graph.add({.inputs = indices,
                    .outputs = {output},
                    .weights = listed<Weight>({lookup.table, lookup.position_table}),
                    .saved = indices,
                    .backward_scratch = {padding_row},
                    .forward = forward,
                    .backward = backward});
}

Value select_rows(Value input, Value indices) {
  Graph& graph = input.graph();
  require_input("select_rows", indices, compute::DType::I32, 1);
  const Value output = graph.value(input.type(), indices.rows(), input.cols());
  // EmbedBackward adds to F32.
  const std::optional<Value> wide =
      input.type() == compute::DType::F32
          ? std::nullopt
          : std::optional{graph.value(compute::DType::F32, input.rows(), input.cols())};

  const auto forward = [=](const Frame& frame) {
    frame.device().run(
        compute::Embed{.tokens = frame[indices], .token_table = frame[input], .output = frame[output]});
  };
  const auto backward = [=](const Frame& frame) {
    const compute::Tensor sums = wide ? frame[wide] : frame.gradient(input);
    frame.device().run(compute::Zero{sums});
    frame.device().run(compute::EmbedBackward{frame[indices], frame.gradient(output), sums});
    if (wide) frame.device().run(compute::Convert{sums, frame.gradient(input)});
  };
  return graph.add({.inputs = {input, indices},
                    .outputs = {output},
                    .saved = {indices},
                    .differentiated = {input},
                    .backward_scratch = listed<Value>({wide}),
                    .forward = forward,
                    .backward = backward});
}

}  // namespace troupe::train::nn
