#include "models/llama_like.hpp"

namespace troupe::train {
namespace {

ModelShape read_llama(const JsonField& config) {
  ModelShape shape = read_llama_like(config, {.context = 2048, .vocabulary = 32000, .inner_width = 11008});
  shape.attention_bias = config.flag_or("attention_bias", false);
  shape.mlp_bias = config.flag_or("mlp_bias", false);
  return shape;
}

Json write_llama(const ModelShape& shape) {
  Json config = write_llama_like(shape);
  config.update({{"attention_bias", shape.attention_bias}, {"mlp_bias", shape.mlp_bias}});
  return config;
}

Transformer build_llama(nn::Model& model, const ModelShape& shape) {
  return build_llama_like(model, shape,
                          {.qkv_bias = shape.attention_bias, .output_bias = shape.attention_bias});
}

}  // namespace

void add_llama_families(Families& families) {
  families.push_back({.name = "llama",
                      .class_name = "Llama",
                      .config_names = llama_config_names,
                      .read_config = read_llama,
                      .write_config = write_llama,
                      .build = build_llama});
}

}  // namespace troupe::train
