// Llama with RMSNorm on each query and key head.

#include "models/llama_like.hpp"

namespace troupe::train {
namespace {

ModelShape read_qwen3(const JsonField& config) {
  ModelShape shape = read_llama_like(
      config,
      {.context = 32768, .vocabulary = 151936, .inner_width = 22016, .kv_heads = 32, .head_width = 128});
  read_qwen_window(config, shape);
  shape.attention_bias = config.flag_or("attention_bias", false);
  return shape;
}

Json write_qwen3(const ModelShape& shape) {
  Json config = write_qwen(shape);
  config["attention_bias"] = shape.attention_bias;
  return config;
}

Transformer build_qwen3(nn::Model& model, const ModelShape& shape) {
  return build_llama_like(
      model, shape,
      {.qkv_bias = shape.attention_bias, .output_bias = shape.attention_bias, .head_norm = true});
}

}  // namespace

void add_qwen3_families(Families& families) {
  families.push_back({.name = "qwen3",
                      .class_name = "Qwen3",
                      .config_names = llama_config_names,
                      .read_config = read_qwen3,
                      .write_config = write_qwen3,
                      .build = build_qwen3});
}

}  // namespace troupe::train
