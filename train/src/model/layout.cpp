#include "model/layout.hpp"

#include <cmath>

namespace troupe::train {
namespace {

constexpr float weight_deviation = 0.02F;

float residual_deviation(const ModelShape& shape) {
  return weight_deviation / std::sqrt(2 * static_cast<float>(shape.layers));
}

Parameter gain(const std::string& name, std::size_t width) {
  return {.name = name + ".weight", .cols = width, .initial_mean = 1};
}

Parameter matrix(const std::string& name, std::size_t rows, std::size_t cols,
                 float deviation = weight_deviation) {
  return {.name = name + ".weight",
          .kind = Parameter::Kind::Matrix,
          .rows = rows,
          .cols = cols,
          .initial_deviation = deviation};
}

Parameter token_table(const std::string& name, const ModelShape& shape) {
  Parameter table = matrix(name, shape.vocabulary, shape.width);
  table.padding_rows = padded_vocabulary(shape) - shape.vocabulary;
  return table;
}

/// Matrices that take the same input are kept as one, so that one product serves them all.
Parameter stacked(const std::string& prefix, const std::string& name, std::size_t cols,
                  std::initializer_list<Parameter::Band> bands) {
  Parameter whole = matrix(prefix + name, 0, cols);
  for (const Parameter::Band& band : bands) {
    whole.bands.push_back({prefix + band.name + ".weight", band.rows});
    whole.rows += band.rows;
  }
  return whole;
}

Layout gpt2_layout(const ModelShape& shape) {
  const std::size_t width = shape.width;
  Layout layout{{token_table("transformer.wte", shape), matrix("transformer.wpe", shape.context, width)}};
  const auto add_norm = [&](const std::string& name) {
    layout.back().push_back(gain(name, width));
    layout.back().push_back({.name = name + ".bias", .cols = width});
  };
  const auto add_projection = [&](const std::string& name, std::size_t rows, std::size_t cols,
                                  float deviation) {
    layout.back().push_back(matrix(name, rows, cols, deviation));
    layout.back().back().kind = Parameter::Kind::TransposedMatrix;
    layout.back().push_back({.name = name + ".bias", .cols = rows});
  };
  for (std::size_t block = 0; block < shape.layers; ++block) {
    const std::string name = "transformer.h." + std::to_string(block);
    layout.emplace_back();
    add_norm(name + ".ln_1");
    add_projection(name + ".attn.c_attn", 3 * width, width, weight_deviation);
    add_projection(name + ".attn.c_proj", width, width, residual_deviation(shape));
    add_norm(name + ".ln_2");
    add_projection(name + ".mlp.c_fc", shape.feed_forward_width(), width, weight_deviation);
    add_projection(name + ".mlp.c_proj", width, shape.feed_forward_width(), residual_deviation(shape));
  }
  layout.emplace_back();
  add_norm("transformer.ln_f");
  return layout;
}

Layout llama_layout(const ModelShape& shape) {
  const std::size_t width = shape.width;
  const std::size_t inner = shape.feed_forward_width();
  const std::size_t queries = shape.heads * shape.width_per_head();
  const std::size_t keys = shape.key_value_heads() * shape.width_per_head();
  Layout layout{{token_table("model.embed_tokens", shape)}};
  if (!shape.tied_head) layout.back().push_back(token_table("lm_head", shape));
  for (std::size_t block = 0; block < shape.layers; ++block) {
    const std::string name = "model.layers." + std::to_string(block);
    layout.push_back({
        gain(name + ".input_layernorm", width),
        stacked(name + ".self_attn.", "qkv_proj", width,
                {{"q_proj", queries}, {"k_proj", keys}, {"v_proj", keys}}),
        matrix(name + ".self_attn.o_proj", width, queries, residual_deviation(shape)),
        gain(name + ".post_attention_layernorm", width),
        stacked(name + ".mlp.", "gate_up_proj", width, {{"gate_proj", inner}, {"up_proj", inner}}),
        matrix(name + ".mlp.down_proj", width, inner, residual_deviation(shape)),
    });
  }
  layout.push_back({gain("model.norm", width)});
  return layout;
}

}  // namespace

Layout model_layout(const ModelShape& shape) {
  return shape.is_llama() ? llama_layout(shape) : gpt2_layout(shape);
}

Layout scoring_layout(const ModelShape& shape) {
  Layout layout = model_layout(shape);
  if (!shape.tied_head) layout.front().pop_back();
  layout.front().push_back({.name = score_head_name, .kind = Parameter::Kind::Matrix, .cols = shape.width});
  return layout;
}

}  // namespace troupe::train
