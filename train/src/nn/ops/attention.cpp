#include <troupe/compute/ops/head_norm.hpp>
#include <troupe/train/nn/sharding.hpp>

#include "nn/ops/shared.hpp"

#include <utility>

namespace troupe::train::nn {

compute::Heads heads_in(Value qkv, const compute::Heads& heads) {
  if (heads.width == 0 || heads.keys == 0 || heads.queries == 0 || heads.queries % heads.keys != 0) {
    throw InvalidArgument{"attention needs heads at least 1 wide, whose keys divide their queries"};
  }
  const std::size_t keys = qkv.graph().model().sharding().tensor_group() == nullptr
                               ? heads.keys
                               : qkv.cols() * heads.keys / heads.qkv_cols();
  const compute::Heads held{heads.queries / heads.keys * keys, keys, heads.width};
  require_input("attention", qkv, qkv.graph().type(), held.qkv_cols());
  return held;
}

Value normalize_heads(Value qkv, const compute::Heads& heads, Weight query_weight, Weight key_weight,
                      float epsilon) {
  Graph& graph = qkv.graph();
  const compute::Heads held = heads_in(qkv, heads);
  const bool trained = graph.is_trained(query_weight) || graph.is_trained(key_weight);
  // Every rank has the weights, and their gradients are sums over all the ranks' heads.
  compute::Collective* group =
      trained && held.keys != heads.keys ? graph.model().sharding().tensor_group() : nullptr;
  const Value output = graph.like(qkv);
  const Value d_weights = graph.value(compute::DType::F32, graph.rows(2), heads.width);

  const auto op_of = [=](const Frame& frame, const compute::Tensor& result) {
    return compute::HeadNorm{held, frame[qkv], frame[query_weight], frame[key_weight], result, epsilon};
  };
  const auto backward = [=](const Frame& frame) {
    frame.device().run(compute::Zero{frame[d_weights]});
    frame.device().run(compute::HeadNormBackward{op_of(frame, {}), frame.gradient(output), frame[d_weights]});
    if (group != nullptr) frame.exchange([&] { group->all_reduce(frame[d_weights]); });
    std::size_t row = 0;
    for (const compute::Tensor& total : {frame.gradient(query_weight), frame.gradient(key_weight)}) {
      if (total.present()) frame.device().run(compute::Add{frame[d_weights].slice_rows(row, 1), total});
      ++row;
    }
  };
  return graph.add({.inputs = {qkv},
                    .outputs = {output},
                    .weights = {query_weight, key_weight},
                    .saved = {qkv},
                    .passes_gradient_to = qkv,
                    .backward_scratch = {d_weights},
                    .exchanges = group != nullptr,
                    .forward = [=](const Frame& frame) { frame.device().run(op_of(frame, frame[output])); },
                    .backward = backward});
}

Value rotate(Value qkv, const compute::Heads& heads, Value positions, std::vector<float> frequencies,
             float magnitude) {
  Graph& graph = qkv.graph();
  const compute::Heads held = heads_in(qkv, heads);
  require_input("rotate", positions, compute::DType::I32, 1);
  require_same_rows("rotate", qkv, positions);
  if (2 * frequencies.size() != heads.width)
    throw InvalidArgument{"rotate needs a frequency for each pair of a head's elements"};
  const Value angles = graph.constant(std::move(frequencies));
  const Value output = graph.like(qkv);
  const auto turn = [=](const Frame& frame, const compute::Tensor& rows, bool backward) {
    frame.device().run(
        compute::RotateHeads{held, rows, frame[positions], frame[angles], magnitude, backward});
  };
  return graph.add({.inputs = {qkv, positions, angles},
                    .outputs = {output},
                    .saved = {positions, angles},
                    .passes_gradient_to = qkv,
                    .memory = Node::Memory::InPlace,
                    .forward = [=](const Frame& frame) { turn(frame, frame[output], false); },
                    .backward = [=](const Frame& frame) { turn(frame, frame.gradient(output), true); }});
}

Value attention(Value qkv, const compute::Heads& heads, Value offsets, std::size_t most_length,
                std::size_t window) {
  Graph& graph = qkv.graph();
  const compute::Heads held = heads_in(qkv, heads);
  if (graph.values()[offsets.id()].source != Graph::ValueInfo::Source::ShapeInput)
    throw InvalidArgument{"attention's offsets must be a `Graph::shape_input`"};
  const std::size_t most_sequences = graph.most(offsets.rows()) - 1;
  const std::size_t most_rows = graph.most(qkv.rows());
  const Value output = graph.value(qkv.type(), qkv.rows(), held.query_cols());
  const Value statistics = graph.value(compute::DType::F32, qkv.rows(), held.queries);

  const auto op_of = [=](const Frame& frame) {
    const compute::PackedSequences sequences{frame[offsets], frame.on_host(offsets), most_sequences,
                                             most_length, most_rows};
    return compute::PackedAttention{sequences,  held,          window >= most_length ? 0 : window,
                                    frame[qkv], frame[output], frame[statistics]};
  };
  return graph.add({.inputs = {qkv, offsets},
                    .outputs = {output, statistics},
                    .saved = {qkv, offsets, output, statistics},
                    .differentiated = {qkv},
                    .forward = [=](const Frame& frame) { frame.device().run(op_of(frame)); },
                    .backward =
                        [=](const Frame& frame) {
                          frame.device().run(compute::PackedAttentionBackward{
                              op_of(frame), frame.gradient(output), frame.gradient(qkv)});
                        }});
}

}  // namespace troupe::train::nn
