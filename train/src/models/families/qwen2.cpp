// Llama with biases on the queries, keys and values. Qwen2.5 is of this family too.

#include "models/llama_like.hpp"

namespace troupe::train {
namespace {

ModelShape read_qwen2(const JsonField& config) {
  ModelShape shape =
      read_llama_like(config, {.context = 32768, .vocabulary = 151936, .inner_width = 22016, .kv_heads = 32});
  read_qwen_window(config, shape);
  return shape;
}

Transformer build_qwen2(nn::Model& model, const ModelShape& shape) {
  return build_llama_like(model, shape, {.qkv_bias = true});
}

}  // namespace

void add_qwen2_families(Families& families) {
  families.push_back({.name = "qwen2",
                      .class_name = "Qwen2",
                      .config_names = llama_config_names,
                      .read_config = read_qwen2,
                      .write_config = write_qwen,
                      .build = build_qwen2});
}

}  // namespace troupe::train
