#include "parallel/split_sharding.hpp"

#include <algorithm>

namespace troupe::train {
namespace {

/// Room for a row of `cols` from each rank, with enough to spare that each rank's part is aligned.
nn::Value slots_for(nn::Value like, std::size_t cols, const compute::Collective& collective) {
  nn::Graph& graph = like.graph();
  return graph.value(like.type(), graph.rows(collective.world().value),
                     compute::round_up(graph.most(like.rows()) * cols, compute::alignment));
}

/// The start of those slots, with a row of at least `elements` for each rank.
compute::Tensor used_slots(const compute::Tensor& slots, std::size_t elements) {
  return slots.view(slots.rows, compute::round_up(elements, compute::alignment));
}

/// The `own` heads of `qkv`, from the key head `first_key` on.
nn::Value select_heads(nn::Value qkv, const compute::Heads& heads, const compute::Heads& own,
                       std::size_t first_key) {
  const nn::Value selected = qkv.graph().value(qkv.type(), qkv.rows(), own.qkv_cols());
  const auto forward = [=](const nn::Frame& frame) {
    const auto copy = [&](std::size_t from, std::size_t to, std::size_t count) {
      frame.device().run(compute::CopyColumns{frame[qkv], from, frame[selected], to, count});
    };
    const std::size_t keys = heads.query_cols() + first_key * heads.width;
    copy(first_key * heads.query_cols() / heads.keys, 0, own.query_cols());
    copy(keys, own.query_cols(), own.key_cols());
    copy(keys + heads.key_cols(), own.query_cols() + own.key_cols(), own.key_cols());
  };
  return qkv.graph().add({.inputs = {qkv}, .outputs = {selected}, .forward = forward});
}

/// One rank computes at a time, and passes the residual stream to the next.
class LayerSharding final : public nn::Sharding {
 public:
  LayerSharding(const ModelSplit& split, compute::Collective& collective)
      : split_{split}, collective_{collective} {}

  [[nodiscard]] std::optional<nn::Slices> part_of(const Parameter& /*parameter*/, std::size_t layer,
                                                  const nn::Division& /*division*/) const override {
    return computes(layer) ? std::nullopt : std::optional{nn::Slices{}};
  }

  [[nodiscard]] bool computes(std::size_t layer) const override {
    return split_.holder_of(layer) == collective_.rank();
  }

  [[nodiscard]] nn::Value hand_over(nn::Value input, std::size_t layer) const override {
    const compute::Rank sender = split_.holder_of(layer - 1);
    if (sender == split_.holder_of(layer)) return input;
    const nn::Value output = input.graph().like(input);
    const nn::Value room = slots_for(input, input.cols(), collective_);
    const auto forward = [=, this](const nn::Frame& frame) {
      const compute::Tensor slots = used_slots(frame[room], frame[input].size());
      const compute::Tensor sent = slots.slice(sender.value * slots.cols, frame[input].size());
      if (computes(layer - 1)) frame.device().copy(compute::Stream::Compute, frame[input], sent);
      frame.exchange([&] { collective_.all_gather(collective_.shard_of(slots), slots); });
      if (computes(layer)) frame.device().copy(compute::Stream::Compute, sent, frame[output]);
    };
    return input.graph().add({.inputs = {input},
                              .outputs = {output},
                              .forward_scratch = {room},
                              .exchanges = true,
                              .forward = forward});
  }

 private:
  const ModelSplit& split_;
  compute::Collective& collective_;
};

/// Each rank computes some columns of every multiplication, and then all have the whole of it.
class RowSharding final : public nn::Sharding {
 public:
  RowSharding(const ModelSplit& split, compute::Collective& collective)
      : split_{split}, collective_{collective} {}

  [[nodiscard]] std::optional<nn::Slices> part_of(const Parameter& parameter, std::size_t /*layer*/,
                                                  const nn::Division& /*division*/) const override {
    if (parameter.kind == Parameter::Kind::Vector) return std::nullopt;
    return nn::Slices{.ranges = {own_rows(parameter)}};
  }

  /// Each rank looks up the rows that it has and zeros for the rest, so the sum is the embedding.
  [[nodiscard]] nn::Value look_up(const nn::Lookup& lookup) const override {
    nn::Lookup own = lookup;
    own.indices = own_indices(lookup.indices, lookup.table);
    if (lookup.positions && lookup.position_table)
      own.positions = own_indices(*lookup.positions, *lookup.position_table);
    const nn::Value terms = nn::convert(nn::embed(own), compute::DType::F32);
    nn::Graph& graph = terms.graph();
    const nn::Value sum = graph.like(terms);
    const auto forward = [=, this](const nn::Frame& frame) {
      frame.exchange([&] { collective_.all_reduce(frame[sum]); });
    };
    return nn::convert(graph.add({.inputs = {terms},
                                  .outputs = {sum},
                                  .memory = nn::Node::Memory::InPlace,
                                  .exchanges = true,
                                  .forward = forward}),
                       graph.type());
  }

  [[nodiscard]] nn::Value project(nn::Value input, const nn::Projection& projection,
                                  std::optional<nn::Value> residual) const override {
    nn::Graph& graph = input.graph();
    const std::size_t cols = graph.model().whole(projection.weight).rows;
    const std::vector<nn::Range> ranges = split_.divide(cols);
    const nn::Range own = ranges[collective_.rank().value];
    const nn::Value own_residual = graph.value(input.type(), input.rows(), own.count);
    const bool packed = graph.model()[projection.weight].packed;
    const auto multiply = [=](const nn::Frame& frame, const compute::Tensor& columns) {
      compute::Linear op{.input = frame[input],
                         .weight = frame[projection.weight],
                         .output = columns,
                         .packed_weight = packed};
      if (projection.bias) op.bias = frame[projection.bias].slice(own.first, own.count);
      if (residual) {
        op.residual = frame[own_residual];
        frame.device().run(compute::CopyColumns{frame[residual], own.first, op.residual, 0, own.count});
      }
      frame.device().run(op);
    };
    return gather_columns({.inputs = {input, residual.value_or(input)},
                           .weights = {projection.weight},
                           .forward_scratch = {own_residual}},
                          ranges, multiply);
  }

  /// The key heads are divided as the rows of a matrix are, and each takes its query heads along.
  [[nodiscard]] nn::Value attend(nn::Value qkv, const compute::Heads& heads,
                                 const Attention& attention) const override {
    std::vector<nn::Range> ranges = split_.divide(heads.keys);
    const nn::Range keys = ranges[collective_.rank().value];
    const std::size_t group_cols = heads.query_cols() / heads.keys;
    for (nn::Range& range : ranges) range = {range.first * group_cols, range.count * group_cols};
    const compute::Heads own{keys.count * heads.queries / heads.keys, keys.count, heads.width};
    const nn::Value attended =
        keys.count == 0 ? qkv : attention(select_heads(qkv, heads, own, keys.first), own);
    return gather_columns({.inputs = {attended}}, ranges,
                          [=](const nn::Frame& frame, const compute::Tensor& columns) {
                            frame.device().copy(compute::Stream::Compute, frame[attended], columns);
                          });
  }

  [[nodiscard]] nn::Value project_through_gelu(nn::Value input, const nn::Projection& up,
                                               const nn::Projection& down,
                                               std::optional<nn::Value> residual) const override {
    return project(nn::gelu(project(input, up, std::nullopt)), down, residual);
  }

 private:
  using WriteColumns = std::function<void(const nn::Frame&, const compute::Tensor& columns)>;

  /// Completes a node whose output has a range of columns from each rank. `write` is called if this rank has
  /// any.
  [[nodiscard]] nn::Value gather_columns(nn::Node node, const std::vector<nn::Range>& ranges,
                                         const WriteColumns& write) const {
    const nn::Value input = node.inputs.front();
    const std::size_t widest = std::ranges::max(ranges, {}, &nn::Range::count).count;
    const nn::Value output =
        input.graph().value(input.type(), input.rows(), ranges.back().first + ranges.back().count);
    const nn::Value room = slots_for(input, widest, collective_);
    node.outputs = {output};
    node.forward_scratch.push_back(room);
    node.exchanges = true;
    node.forward = [=, this](const nn::Frame& frame) {
      const std::size_t rows = frame[output].rows;
      const compute::Tensor slots = used_slots(frame[room], rows * widest);
      const auto columns_of = [&](std::size_t rank) {
        return slots.slice_rows(rank, 1).view(rows, ranges[rank].count);
      };
      if (const std::size_t own = collective_.rank().value; ranges[own].count != 0)
        write(frame, columns_of(own));
      frame.exchange([&] { collective_.all_gather(collective_.shard_of(slots), slots); });
      for (std::size_t rank = 0; rank < ranges.size(); ++rank) {
        frame.device().run(
            compute::CopyColumns{columns_of(rank), 0, frame[output], ranges[rank].first, ranges[rank].count});
      }
    };
    return input.graph().add(std::move(node));
  }

  [[nodiscard]] nn::Range own_rows(const Parameter& whole) const {
    return split_.divide(whole.rows)[collective_.rank().value];
  }

  /// An input's indices into a whole table as indices into this rank's rows of it, or negative.
  [[nodiscard]] nn::Value own_indices(nn::Value indices, nn::Weight table) const {
    const nn::Range range = own_rows(indices.graph().model().whole(table));
    const nn::Value output = indices.graph().like(indices);
    // The copy reads these later. The pass's output is waited for before they change again.
    const auto numbers = std::make_shared<std::vector<std::int32_t>>();
    const auto forward = [=](const nn::Frame& frame) {
      numbers->clear();
      for (const std::int32_t index : frame.on_host(indices)) {
        const std::int32_t own = index - static_cast<std::int32_t>(range.first);
        numbers->push_back(own < static_cast<std::int32_t>(range.count) ? own : -1);
      }
      frame.device().copy(compute::Stream::Compute,
                          {numbers->data(), compute::DType::I32, 1, numbers->size()}, frame[output]);
    };
    return indices.graph().add(
        {.inputs = {indices}, .outputs = {output}, .exchanges = true, .forward = forward});
  }

  const ModelSplit& split_;
  compute::Collective& collective_;
};

}  // namespace

std::shared_ptr<const nn::Sharding> sharding_for(const ModelSplit& split, compute::Collective& collective) {
  if (collective.world().value == 1) return nullptr;
  if (split.mode() == SplitMode::Layer) return std::make_shared<LayerSharding>(split, collective);
  return std::make_shared<RowSharding>(split, collective);
}

}  // namespace troupe::train
