#include "models/llama_like.hpp"
#include "models/rotary.hpp"

namespace troupe::train {
namespace {

class LlamaAttention {
 public:
  LlamaAttention(nn::Model& model, const std::string& name, const ModelShape& shape,
                 const LlamaVariant& variant, std::size_t block)
      : heads_{shape.heads, shape.key_value_heads(), shape.width_per_head()},
        window_{shape.window_of(block)},
        rotary_{shape.rotary},
        epsilon_{static_cast<float>(shape.norm_epsilon)},
        qkv_{model,
             name + ".qkv_proj",
             shape.width,
             heads_.qkv_cols(),
             {.bias = variant.qkv_bias,
              .bands = {{"q_proj", heads_.query_cols()},
                        {"k_proj", heads_.key_cols()},
                        {"v_proj", heads_.key_cols()}},
              .division = {nn::Division::Along::Outputs, heads_.keys}}},
        output_{model,
                name + ".o_proj",
                heads_.query_cols(),
                shape.width,
                {.bias = variant.output_bias,
                 .deviation = residual_deviation(shape),
                 .division = {nn::Division::Along::Inputs, heads_.keys}}} {
    if (!variant.head_norm) return;
    head_gains_ = {nn::RmsNorm{model, name + ".q_norm", heads_.width}.weight(),
                   nn::RmsNorm{model, name + ".k_norm", heads_.width}.weight()};
  }

  nn::Value operator()(nn::Value x, nn::Value residual, const TokenInputs& inputs) const {
    nn::Value qkv = qkv_(x);
    if (!head_gains_.empty())
      qkv = nn::normalize_heads(qkv, heads_, head_gains_[0], head_gains_[1], epsilon_);
    qkv = nn::rotate(qkv, heads_, inputs.positions, rotary_frequencies(rotary_, heads_.width),
                     static_cast<float>(rotary_.magnitude));
    return output_(inputs.attend(qkv, heads_, window_), residual);
  }

 private:
  compute::Heads heads_;
  std::size_t window_;
  RotaryShape rotary_;
  float epsilon_;
  nn::Linear qkv_;
  nn::Linear output_;
  std::vector<nn::Weight> head_gains_;  ///< Of the queries and of the keys, or none.
};

class LlamaBlock {
 public:
  LlamaBlock(nn::Model& model, const std::string& name, const ModelShape& shape, const LlamaVariant& variant,
             std::size_t block)
      : inner_{shape.feed_forward_width()},
        attention_norm_{model, name + ".input_layernorm", shape.width, shape.norm_epsilon},
        attention_{model, name + ".self_attn", shape, variant, block},
        mlp_norm_{model, name + ".post_attention_layernorm", shape.width, shape.norm_epsilon},
        gate_up_{model,
                 name + ".mlp.gate_up_proj",
                 shape.width,
                 2 * inner_,
                 {.bias = shape.mlp_bias,
                  .bands = {{"gate_proj", inner_}, {"up_proj", inner_}},
                  .division = {nn::Division::Along::Outputs, inner_}}},
        down_{model,
              name + ".mlp.down_proj",
              inner_,
              shape.width,
              {.bias = shape.mlp_bias,
               .deviation = residual_deviation(shape),
               .division = {nn::Division::Along::Inputs, inner_}}} {}

  nn::Value operator()(nn::Value x, const TokenInputs& inputs) const {
    x = attention_(attention_norm_(x), x, inputs);
    return down_(nn::swiglu(gate_up_(mlp_norm_(x))), x);
  }

 private:
  std::size_t inner_;
  nn::RmsNorm attention_norm_;
  LlamaAttention attention_;
  nn::RmsNorm mlp_norm_;
  nn::Linear gate_up_;
  nn::Linear down_;
};

}  // namespace

Transformer build_llama_like(nn::Model& model, const ModelShape& shape, const LlamaVariant& variant) {
  const nn::Embedding tokens{model,
                             "model.embed_tokens",
                             shape.vocabulary,
                             shape.width,
                             {.row_multiple = vocabulary_multiple, .padding_index = shape.padding_token}};
  Transformer llama{tokens.weight(), [=](const TokenInputs& inputs) { return tokens(inputs.tokens); }};
  for (std::size_t block = 0; block < shape.layers; ++block) {
    model.begin_layer();
    llama.layers.emplace_back(
        LlamaBlock{model, "model.layers." + std::to_string(block), shape, variant, block});
  }
  model.begin_layer();
  const nn::RmsNorm norm{model, "model.norm", shape.width, shape.norm_epsilon};
  llama.layers.emplace_back([=](nn::Value x, const TokenInputs& /*inputs*/) { return norm(x); });
  return llama;
}

}  // namespace troupe::train
