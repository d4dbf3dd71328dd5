#include "model/trunk.hpp"

#include "model/rotary.hpp"

namespace troupe::train {

using compute::DType;
using compute::Tensor;

namespace {

std::size_t pre_activation_width(const ModelShape& shape) {
  return (shape.is_llama() ? 2 : 1) * shape.feed_forward_width();
}

std::size_t kept_blocks(const ModelShape& shape, const TrunkOptions& options) {
  return options.training && !options.recompute ? shape.layers : 1;
}

}  // namespace

Trunk::Trunk(const ModelShape& shape, const TrunkOptions& options, Arena& arena)
    : device_{arena.device()},
      projector_{options.projector_on(device_)},
      shape_{shape},
      pass_{.heads = shape.heads, .head_width = shape.width_per_head()},
      streams_(options.training ? shape.layers + 1 : 1),
      blocks_(kept_blocks(shape, options)) {
  const auto take = [&](std::size_t cols) { return arena.take(options.type, options.most_tokens, cols); };
  const auto take_floats = [&](std::size_t cols) {
    return arena.take(DType::F32, options.most_tokens, cols);
  };
  const auto take_normed = [&] { return Normed{take(shape.width), take_floats(2)}; };
  for (Tensor& stream : streams_) stream = take(shape.width);
  for (BlockActivations& block : blocks_) {
    block = {.before_attention = take_normed(),
             .qkv = take(3 * pass_.width()),
             .attended = take(pass_.width()),
             .attention_statistics = take_floats(shape.heads),
             .middle = take(shape.width),
             .before_mlp = take_normed(),
             .pre_activation = take(pre_activation_width(shape)),
             .expanded = take(shape.feed_forward_width())};
  }
  hidden_ = take_normed();
  if (shape.is_llama()) {
    host_frequencies_ = rotary_frequencies(shape.rotary, pass_.head_width);
    frequencies_ = arena.take(DType::F32, 1, host_frequencies_.size());
    device_.copy(compute::Stream::Compute, {host_frequencies_.data(), DType::F32, 1, frequencies_.cols},
                 frequencies_);
    grouped_ = take(rotation({}).grouped_width());
  }
  if (!options.training) return;
  d_stream_ = take(shape.width);
  d_branch_ = take(shape.width);
  d_attended_ = pass_.width() == shape.width ? d_branch_ : take(pass_.width());
  d_qkv_ = take(3 * pass_.width());
  d_pre_activation_ = take(pre_activation_width(shape));
  if (shape.is_llama()) d_expanded_ = take(shape.feed_forward_width());
  if (shape.padding_token) d_padding_ = arena.take(DType::F32, 1, shape.width);
}

double Trunk::bytes(const ModelShape& shape, const TrunkOptions& options) {
  const std::size_t per_block = 3 * shape.width + 4 * shape.heads * shape.width_per_head() +
                                pre_activation_width(shape) + shape.feed_forward_width();
  // The gradients take about as much as one more block.
  const std::size_t per_token =
      options.training ? (kept_blocks(shape, options) + 1) * per_block + shape.layers * shape.width
                       : per_block + 2 * shape.width;
  return static_cast<double>(per_token * size_of(options.type)) * static_cast<double>(options.most_tokens);
}

Tensor Trunk::used(const Tensor& tensor) const { return tensor.slice_rows(0, pass_.rows()); }

const Trunk::BlockActivations& Trunk::activations(std::size_t block) const {
  return blocks_[block % blocks_.size()];
}

Tensor Trunk::input_of(std::size_t block) const { return used(streams_[block % streams_.size()]); }

compute::Rotation Trunk::rotation(const TrunkInput& input) const {
  return {pass_, shape_.key_value_heads(), input.positions, frequencies_,
          static_cast<float>(shape_.rotary.magnitude)};
}

Tensor Trunk::bias(const HeldLayer& layer, Role role) const {
  return shape_.is_llama() ? Tensor{} : layer.weight(index_of(role, shape_) + 1);
}

Tensor Trunk::d_bias(const HeldLayer& layer, Role role) const {
  return shape_.is_llama() ? Tensor{} : layer.gradient(index_of(role, shape_) + 1);
}

void Trunk::normalize(const HeldLayer& layer, Role role, const Tensor& input, const Normed& normed) {
  device_.run(compute::LayerNorm{.input = input,
                                 .weight = layer.weight(index_of(role, shape_)),
                                 .bias = bias(layer, role),
                                 .output = used(normed.output),
                                 .statistics = used(normed.statistics),
                                 .epsilon = static_cast<float>(shape_.norm_epsilon),
                                 .rms = shape_.is_llama()});
}

void Trunk::normalize_backward(const HeldLayer& layer, Role role, const Tensor& input, const Normed& normed,
                               const Tensor& d_output, const Tensor& d_residual) {
  device_.run(compute::LayerNormBackward{.input = input,
                                         .weight = layer.weight(index_of(role, shape_)),
                                         .statistics = used(normed.statistics),
                                         .d_output = d_output,
                                         .d_residual = d_residual,
                                         .d_input = used(d_stream_),
                                         .d_weight = layer.gradient(index_of(role, shape_)),
                                         .d_bias = d_bias(layer, role),
                                         .rms = shape_.is_llama()});
}

void Trunk::project(const HeldLayer& layer, Role role, compute::Linear kernel) {
  kernel.weight = layer.weight(index_of(role, shape_));
  kernel.bias = bias(layer, role);
  projector_->project(kernel);
}

void Trunk::project_backward(const HeldLayer& layer, Role role, compute::LinearBackward kernel) {
  kernel.weight = layer.weight(index_of(role, shape_));
  kernel.d_weight = layer.gradient(index_of(role, shape_));
  kernel.d_bias = d_bias(layer, role);
  device_.run(kernel);
}

void Trunk::attend(const HeldLayer& layer, std::size_t block, const TrunkInput& input) {
  const BlockActivations& saved = activations(block);
  const Tensor qkv = used(saved.qkv);
  const Tensor attended = used(saved.attended);

  normalize(layer, Role::AttentionNorm, input_of(block), saved.before_attention);
  project(layer, Role::AttentionIn,
          {.input = used(saved.before_attention.output), .output = shape_.is_llama() ? used(grouped_) : qkv});
  if (shape_.is_llama()) device_.run(compute::Rotate{rotation(input), used(grouped_), qkv});
  if (!input.caches.empty())
    device_.run(compute::FillCache{pass_, qkv, input.positions, input.caches[block]});
  if (input.continues) {
    device_.run(compute::CachedAttention{pass_, qkv, input.positions, input.caches[block], attended});
  } else {
    device_.run(compute::Attention{pass_, qkv, attended, used(saved.attention_statistics)});
  }
  project(layer, Role::AttentionOut,
          {.input = attended, .residual = input_of(block), .output = used(saved.middle)});
}

void Trunk::attend_backward(const HeldLayer& layer, std::size_t block, const TrunkInput& input) {
  const BlockActivations& saved = activations(block);
  const Tensor d_stream = used(d_stream_);
  const Tensor d_qkv = used(d_qkv_);

  project_backward(layer, Role::AttentionOut,
                   {.input = used(saved.attended), .d_output = d_stream, .d_input = used(d_attended_)});
  device_.run(compute::AttentionBackward{pass_, used(saved.qkv), used(saved.attended),
                                         used(saved.attention_statistics), used(d_attended_), d_qkv});
  if (shape_.is_llama()) device_.run(compute::RotateBackward{rotation(input), d_qkv, used(grouped_)});
  project_backward(layer, Role::AttentionIn,
                   {.input = used(saved.before_attention.output),
                    .d_output = shape_.is_llama() ? used(grouped_) : d_qkv,
                    .d_input = used(d_branch_)});
  normalize_backward(layer, Role::AttentionNorm, input_of(block), saved.before_attention, used(d_branch_),
                     d_stream);
}

void Trunk::expand(const HeldLayer& layer, std::size_t block) {
  const BlockActivations& saved = activations(block);
  const Tensor normed = used(saved.before_mlp.output);
  const Tensor pre_activation = used(saved.pre_activation);

  normalize(layer, Role::MlpNorm, used(saved.middle), saved.before_mlp);
  if (shape_.is_llama()) {
    project(layer, Role::MlpIn, {.input = normed, .output = pre_activation});
    device_.run(compute::SwiGlu{pre_activation, used(saved.expanded)});
  } else {
    project(layer, Role::MlpIn,
            {.input = normed, .pre_gelu = pre_activation, .output = used(saved.expanded)});
  }
}

void Trunk::feed_backward(const HeldLayer& layer, std::size_t block) {
  const BlockActivations& saved = activations(block);
  const Tensor d_stream = used(d_stream_);
  const Tensor expanded = used(saved.expanded);
  const Tensor pre_activation = used(saved.pre_activation);
  const Tensor d_pre_activation = used(d_pre_activation_);

  if (shape_.is_llama()) {
    project_backward(layer, Role::MlpOut,
                     {.input = expanded, .d_output = d_stream, .d_input = used(d_expanded_)});
    device_.run(compute::SwiGluBackward{pre_activation, used(d_expanded_), d_pre_activation});
  } else {
    project_backward(layer, Role::MlpOut,
                     {.input = expanded,
                      .input_pre_gelu = pre_activation,
                      .d_output = d_stream,
                      .d_input = d_pre_activation});
  }
  project_backward(
      layer, Role::MlpIn,
      {.input = used(saved.before_mlp.output), .d_output = d_pre_activation, .d_input = used(d_branch_)});
  normalize_backward(layer, Role::MlpNorm, used(saved.middle), saved.before_mlp, used(d_branch_), d_stream);
}

void Trunk::embed_backward(const HeldLayer& tables, const TrunkInput& input) {
  const Tensor& d_table = tables.gradient(0);
  const std::optional<std::size_t> padding = shape_.padding_token;
  // The padding token's row is put back as it was, which keeps what a tied head has added to it.
  if (padding) device_.run(compute::Convert{d_table.slice_rows(*padding, 1), d_padding_});
  device_.run(compute::EmbedBackward{input.tokens, used(d_stream_), d_table});
  if (padding) device_.run(compute::Convert{d_padding_, d_table.slice_rows(*padding, 1)});
  if (!shape_.is_llama())
    device_.run(compute::EmbedBackward{input.positions, used(d_stream_), tables.gradient(1)});
}

Tensor Trunk::forward(Parameters& parameters, const TrunkInput& input) {
  pass_.sequences = input.tokens.rows;
  pass_.length = input.tokens.cols;
  if (projector_->computes(0)) {
    const HeldLayer tables{parameters, 0, Pass::Forward};
    compute::Embed embed{.tokens = input.tokens, .token_table = tables.weight(0), .output = input_of(0)};
    if (!shape_.is_llama()) {
      embed.positions = input.positions;
      embed.position_table = tables.weight(1);
    }
    projector_->embed(embed);
  }
  for (std::size_t block = 0; block < shape_.layers; ++block) {
    projector_->hand_over(1 + block, input_of(block));
    if (!projector_->computes(1 + block)) continue;
    const HeldLayer layer{parameters, 1 + block, Pass::Forward};
    const BlockActivations& saved = activations(block);
    attend(layer, block, input);
    expand(layer, block);
    project(layer, Role::MlpOut,
            {.input = used(saved.expanded), .residual = used(saved.middle), .output = input_of(block + 1)});
  }
  const std::size_t last = 1 + shape_.layers;
  projector_->hand_over(last, input_of(shape_.layers));
  if (projector_->computes(last)) {
    normalize({parameters, last, Pass::Forward}, Role::AttentionNorm, input_of(shape_.layers), hidden_);
  }
  return used(hidden_.output);
}

void Trunk::backward(Parameters& parameters, const TrunkInput& input, const Tensor& d_hidden) {
  {
    const HeldLayer layer{parameters, 1 + shape_.layers, Pass::Backward};
    normalize_backward(layer, Role::AttentionNorm, input_of(shape_.layers), hidden_, d_hidden, {});
    layer.finish_gradients();
  }
  for (std::size_t block = shape_.layers; block-- > 0;) {
    const HeldLayer layer{parameters, 1 + block, Pass::Backward};
    if (block + blocks_.size() < shape_.layers) {  // A later block has overwritten this one's activations.
      attend(layer, block, input);
      expand(layer, block);
    }
    feed_backward(layer, block);
    attend_backward(layer, block, input);
    layer.finish_gradients();
  }
  const HeldLayer tables{parameters, 0, Pass::Backward};
  embed_backward(tables, input);
  tables.finish_gradients();
}

}  // namespace troupe::train
