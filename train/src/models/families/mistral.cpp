// Llama with a sliding window.

#include "models/llama_like.hpp"

namespace troupe::train {
namespace {

ModelShape read_mistral(const JsonField& config) {
  ModelShape shape =
      read_llama_like(config, {.context = 131072, .vocabulary = 32000, .inner_width = 14336, .kv_heads = 8});
  read_sliding_window(config, 0, shape);
  return shape;
}

Json write_mistral(const ModelShape& shape) {
  Json config = write_llama_like(shape);
  config["sliding_window"] = shape.sliding_window == 0 ? Json{} : Json(shape.sliding_window);
  if (!shape.full_attention_layers.empty()) config["layer_types"] = layer_types_of(shape);
  return config;
}

Transformer build_mistral(nn::Model& model, const ModelShape& shape) {
  return build_llama_like(model, shape, {});
}

}  // namespace

void add_mistral_families(Families& families) {
  families.push_back({.name = "mistral",
                      .class_name = "Mistral",
                      .config_names = llama_config_names,
                      .read_config = read_mistral,
                      .write_config = write_mistral,
                      .build = build_mistral});
}

}  // namespace troupe::train
