#include "models/family.hpp"

namespace troupe::train {
namespace {

class Gpt2Block {
 public:
  Gpt2Block(nn::Model& model, const std::string& name, const ModelShape& shape)
      : heads_{shape.heads, shape.heads, shape.width_per_head()},
        attention_norm_{model, name + ".ln_1", shape.width, shape.norm_epsilon},
        qkv_{model, name + ".attn.c_attn", shape.width, 3 * shape.width,
             widening(shape.heads, std::vector(3, shape.width))},
        attention_out_{model, name + ".attn.c_proj", shape.width, shape.width, narrowing(shape, shape.heads)},
        mlp_norm_{model, name + ".ln_2", shape.width, shape.norm_epsilon},
        up_{model, name + ".mlp.c_fc", shape.width, shape.feed_forward_width(),
            widening(shape.feed_forward_width())},
        down_{model, name + ".mlp.c_proj", shape.feed_forward_width(), shape.width,
              narrowing(shape, shape.feed_forward_width())} {}

  nn::Value operator()(nn::Value x, const TokenInputs& inputs) const {
    x = attention_out_(inputs.attend(qkv_(attention_norm_(x)), heads_, 0), x);
    return up_.then_gelu_into(down_, mlp_norm_(x), x);
  }

 private:
  static nn::LinearOptions widening(std::size_t units, std::vector<std::size_t> sections = {}) {
    return {.division = {nn::Division::Along::Outputs, units, std::move(sections)},
            .stored_transposed = true};
  }
  static nn::LinearOptions narrowing(const ModelShape& shape, std::size_t units) {
    return {.deviation = residual_deviation(shape),
            .division = {nn::Division::Along::Inputs, units},
            .stored_transposed = true};
  }

  compute::Heads heads_;
  nn::LayerNorm attention_norm_;
  nn::Linear qkv_;
  nn::Linear attention_out_;
  nn::LayerNorm mlp_norm_;
  nn::Linear up_;
  nn::Linear down_;
};

Transformer build_gpt2(nn::Model& model, const ModelShape& shape) {
  const nn::Embedding tokens{model,
                             "transformer.wte",
                             shape.vocabulary,
                             shape.width,
                             {.row_multiple = vocabulary_multiple, .padding_index = shape.padding_token}};
  const nn::Embedding positions{model, "transformer.wpe", shape.context, shape.width};
  Transformer gpt2{tokens.weight(), [=](const TokenInputs& inputs) {
                     return tokens.plus(inputs.tokens, positions, inputs.positions);
                   }};
  for (std::size_t block = 0; block < shape.layers; ++block) {
    model.begin_layer();
    gpt2.layers.emplace_back(Gpt2Block{model, "transformer.h." + std::to_string(block), shape});
  }
  model.begin_layer();
  const nn::LayerNorm norm{model, "transformer.ln_f", shape.width, shape.norm_epsilon};
  gpt2.layers.emplace_back([=](nn::Value x, const TokenInputs& /*inputs*/) { return norm(x); });
  return gpt2;
}

ModelShape read_gpt2(const JsonField& config) {
  config.only_supports("tie_word_embeddings", true);
  config.only_supports("scale_attn_weights", true);
  config.only_supports("scale_attn_by_inverse_layer_idx", false);
  config.only_supports("add_cross_attention", false);
  // Three names for GELU's tanh form.
  if (const std::string activation = config.text_or("activation_function", "");
      activation != "gelu_pytorch_tanh" && activation != "gelu_fast") {
    config.only_supports("activation_function", "gelu_new");
  }
  const auto size = [&](const std::string& key, const std::string& alias, std::size_t fallback) {
    return config.has(alias) ? config[alias].count() : config.count_or(key, fallback);
  };
  return {.layers = size("n_layer", "num_hidden_layers", 12),
          .heads = size("n_head", "num_attention_heads", 12),
          .width = size("n_embd", "hidden_size", 768),
          .context = size("n_positions", "max_position_embeddings", 1024),
          .vocabulary = config.count_or("vocab_size", 50257),
          .inner_width = config.count_or("n_inner", 0),
          .norm_epsilon = config.number_or("layer_norm_epsilon", 1e-5)};
}

Json write_gpt2(const ModelShape& shape) {
  return {{"n_layer", shape.layers},
          {"n_head", shape.heads},
          {"n_embd", shape.width},
          {"n_positions", shape.context},
          {"n_inner", shape.inner_width == 0 ? Json{} : Json(shape.inner_width)},
          {"layer_norm_epsilon", shape.norm_epsilon},
          {"activation_function", "gelu_new"},
          {"attn_pdrop", 0.0},
          {"embd_pdrop", 0.0},
          {"resid_pdrop", 0.0}};
}

}  // namespace

void add_gpt2_families(Families& families) {
  families.push_back({.name = "gpt2",
                      .class_name = "GPT2",
                      .language_model_class = "GPT2LMHeadModel",
                      .architecture = Architecture::Gpt2,
                      .config_names = {"n_layer", "n_head", "n_embd", "n_positions", "vocab_size"},
                      .read_config = read_gpt2,
                      .write_config = write_gpt2,
                      .build = build_gpt2});
}

}  // namespace troupe::train
