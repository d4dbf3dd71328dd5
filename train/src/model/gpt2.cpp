#include "model/gpt2.hpp"

#include <cmath>

namespace troupe::train {

using compute::DType;
using compute::Tensor;

namespace {

// Positions within each kind of layer. A bias follows its matrix or gain.
constexpr std::size_t token_embeddings = 0;
constexpr std::size_t position_embeddings = 1;
constexpr std::size_t attention_norm = 0;
constexpr std::size_t attention_in = 2;
constexpr std::size_t attention_out = 4;
constexpr std::size_t mlp_norm = 6;
constexpr std::size_t mlp_in = 8;
constexpr std::size_t mlp_out = 10;
constexpr std::size_t final_norm = 0;

constexpr float weight_deviation = 0.02F;

/// Matrix products run at full speed on a vocabulary that is a multiple of this.
constexpr std::size_t vocabulary_multiple = 64;

void add_norm(Layer& layer, const std::string& name, std::size_t width) {
  layer.push_back({.name = name + ".weight", .cols = width, .initial_mean = 1});
  layer.push_back({.name = name + ".bias", .cols = width});
}

void add_projection(Layer& layer, const std::string& name, std::size_t inputs, std::size_t outputs,
                    float deviation) {
  layer.push_back({.name = name + ".weight",
                   .kind = Parameter::Kind::TransposedMatrix,
                   .rows = outputs,
                   .cols = inputs,
                   .initial_deviation = deviation});
  layer.push_back({.name = name + ".bias", .cols = outputs});
}

Parameter embedding_table(const std::string& name, std::size_t rows, std::size_t multiple,
                          std::size_t width) {
  return {.name = name + ".weight",
          .kind = Parameter::Kind::Matrix,
          .rows = rows,
          .cols = width,
          .padding_rows = compute::round_up(rows, multiple) - rows,
          .initial_deviation = weight_deviation};
}

}  // namespace

Layout gpt2_layout(const ModelShape& shape) {
  const std::size_t width = shape.width;
  const float residual_deviation = weight_deviation / std::sqrt(2 * static_cast<float>(shape.layers));
  Layout layout{{embedding_table("transformer.wte", shape.vocabulary, vocabulary_multiple, width),
                 embedding_table("transformer.wpe", shape.context, 1, width)}};
  for (std::size_t block = 0; block < shape.layers; ++block) {
    const std::string name = "transformer.h." + std::to_string(block);
    Layer& layer = layout.emplace_back();
    add_norm(layer, name + ".ln_1", width);
    add_projection(layer, name + ".attn.c_attn", width, 3 * width, weight_deviation);
    add_projection(layer, name + ".attn.c_proj", width, width, residual_deviation);
    add_norm(layer, name + ".ln_2", width);
    add_projection(layer, name + ".mlp.c_fc", width, shape.feed_forward_width(), weight_deviation);
    add_projection(layer, name + ".mlp.c_proj", shape.feed_forward_width(), width, residual_deviation);
  }
  add_norm(layout.emplace_back(), "transformer.ln_f", width);
  return layout;
}

Gpt2Trunk::Gpt2Trunk(const ModelShape& shape, const TrunkOptions& options, Arena& arena)
    : device_{arena.device()},
      shape_{shape},
      pass_{.heads = shape.heads, .head_width = shape.width / shape.heads} {
  const auto take = [&](std::size_t cols) { return arena.take(options.type, options.most_tokens, cols); };
  const auto take_floats = [&](std::size_t cols) {
    return arena.take(DType::F32, options.most_tokens, cols);
  };
  const auto take_normed = [&] { return Normed{take(shape.width), take_floats(2)}; };
  blocks_.resize(options.training ? shape.layers : 1);
  for (BlockActivations& block : blocks_) {
    block = {.input = take(shape.width),
             .before_attention = take_normed(),
             .qkv = take(3 * shape.width),
             .attended = take(shape.width),
             .attention_statistics = take_floats(shape.heads),
             .middle = take(shape.width),
             .before_mlp = take_normed(),
             .pre_gelu = take(shape.feed_forward_width()),
             .expanded = take(shape.feed_forward_width())};
  }
  last_output_ = take(shape.width);
  hidden_ = take_normed();
  if (!options.training) return;
  d_stream_ = take(shape.width);
  d_branch_ = take(shape.width);
  d_qkv_ = take(3 * shape.width);
  d_pre_gelu_ = take(shape.feed_forward_width());
}

double Gpt2Trunk::bytes_per_token(const ModelShape& shape, DType type) {
  const std::size_t per_block = 8 * shape.width + 2 * shape.feed_forward_width();
  return static_cast<double>((shape.layers * per_block + 7 * shape.width + shape.feed_forward_width()) *
                             size_of(type));
}

Tensor Gpt2Trunk::used(const Tensor& tensor) const { return tensor.slice_rows(0, pass_.rows()); }

const Gpt2Trunk::BlockActivations& Gpt2Trunk::activations(std::size_t block) const {
  return blocks_[block % blocks_.size()];
}

Tensor Gpt2Trunk::input_of(std::size_t block) const {
  return used(block == shape_.layers ? last_output_ : activations(block).input);
}

void Gpt2Trunk::normalize(const HeldLayer& layer, std::size_t gain, const Tensor& input,
                          const Normed& normed) {
  device_.run(compute::LayerNorm{.input = input,
                                 .weight = layer.weight(gain),
                                 .bias = layer.weight(gain + 1),
                                 .output = used(normed.output),
                                 .statistics = used(normed.statistics),
                                 .epsilon = static_cast<float>(shape_.norm_epsilon)});
}

void Gpt2Trunk::normalize_backward(const HeldLayer& layer, std::size_t gain, const Tensor& input,
                                   const Normed& normed, const Tensor& d_output, const Tensor& d_residual) {
  device_.run(compute::LayerNormBackward{.input = input,
                                         .weight = layer.weight(gain),
                                         .statistics = used(normed.statistics),
                                         .d_output = d_output,
                                         .d_residual = d_residual,
                                         .d_input = used(d_stream_),
                                         .d_weight = layer.gradient(gain),
                                         .d_bias = layer.gradient(gain + 1)});
}

void Gpt2Trunk::project(const HeldLayer& layer, std::size_t matrix, compute::Linear kernel) {
  kernel.weight = layer.weight(matrix);
  kernel.bias = layer.weight(matrix + 1);
  device_.run(kernel);
}

void Gpt2Trunk::project_backward(const HeldLayer& layer, std::size_t matrix, compute::LinearBackward kernel) {
  kernel.weight = layer.weight(matrix);
  kernel.d_weight = layer.gradient(matrix);
  kernel.d_bias = layer.gradient(matrix + 1);
  device_.run(kernel);
}

void Gpt2Trunk::forward_block(const HeldLayer& layer, std::size_t block) {
  const BlockActivations& saved = activations(block);
  const Tensor input = input_of(block);
  const Tensor qkv = used(saved.qkv);
  const Tensor attended = used(saved.attended);
  const Tensor middle = used(saved.middle);
  const Tensor expanded = used(saved.expanded);

  normalize(layer, attention_norm, input, saved.before_attention);
  project(layer, attention_in, {.input = used(saved.before_attention.output), .output = qkv});
  device_.run(compute::Attention{pass_, qkv, attended, used(saved.attention_statistics)});
  project(layer, attention_out, {.input = attended, .residual = input, .output = middle});

  normalize(layer, mlp_norm, middle, saved.before_mlp);
  project(layer, mlp_in,
          {.input = used(saved.before_mlp.output), .pre_gelu = used(saved.pre_gelu), .output = expanded});
  project(layer, mlp_out, {.input = expanded, .residual = middle, .output = input_of(block + 1)});
}

void Gpt2Trunk::backward_block(const HeldLayer& layer, std::size_t block) {
  const BlockActivations& saved = activations(block);
  const Tensor d_stream = used(d_stream_);
  const Tensor d_branch = used(d_branch_);
  const Tensor d_pre_gelu = used(d_pre_gelu_);
  const Tensor d_qkv = used(d_qkv_);

  project_backward(layer, mlp_out,
                   {.input = used(saved.expanded),
                    .input_pre_gelu = used(saved.pre_gelu),
                    .d_output = d_stream,
                    .d_input = d_pre_gelu});
  project_backward(layer, mlp_in,
                   {.input = used(saved.before_mlp.output), .d_output = d_pre_gelu, .d_input = d_branch});
  normalize_backward(layer, mlp_norm, used(saved.middle), saved.before_mlp, d_branch, d_stream);

  project_backward(layer, attention_out,
                   {.input = used(saved.attended), .d_output = d_stream, .d_input = d_branch});
  device_.run(compute::AttentionBackward{pass_, used(saved.qkv), used(saved.attended),
                                         used(saved.attention_statistics), d_branch, d_qkv});
  project_backward(layer, attention_in,
                   {.input = used(saved.before_attention.output), .d_output = d_qkv, .d_input = d_branch});
  normalize_backward(layer, attention_norm, input_of(block), saved.before_attention, d_branch, d_stream);
}

Tensor Gpt2Trunk::forward(Parameters& parameters, const TrunkInput& input) {
  pass_.sequences = input.tokens.rows;
  pass_.length = input.tokens.cols;
  {
    const HeldLayer tables{parameters, 0, Pass::Forward};
    device_.run(compute::Embed{input.tokens, input.positions, tables.weight(token_embeddings),
                               tables.weight(position_embeddings), input_of(0)});
  }
  for (std::size_t block = 0; block < shape_.layers; ++block) {
    forward_block({parameters, 1 + block, Pass::Forward}, block);
  }
  normalize({parameters, 1 + shape_.layers, Pass::Forward}, final_norm, input_of(shape_.layers), hidden_);
  return used(hidden_.output);
}

void Gpt2Trunk::backward(Parameters& parameters, const TrunkInput& input, const Tensor& d_hidden) {
  {
    const HeldLayer layer{parameters, 1 + shape_.layers, Pass::Backward};
    normalize_backward(layer, final_norm, input_of(shape_.layers), hidden_, d_hidden, {});
    layer.finish_gradients();
  }
  for (std::size_t block = shape_.layers; block-- > 0;) {
    const HeldLayer layer{parameters, 1 + block, Pass::Backward};
    backward_block(layer, block);
    layer.finish_gradients();
  }
  const HeldLayer tables{parameters, 0, Pass::Backward};
  device_.run(compute::EmbedBackward{input.tokens, used(d_stream_), tables.gradient(token_embeddings)});
  device_.run(compute::EmbedBackward{input.positions, used(d_stream_), tables.gradient(position_embeddings)});
  tables.finish_gradients();
}

}  // namespace troupe::train
