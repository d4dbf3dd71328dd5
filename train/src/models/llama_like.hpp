#pragma once

// What Llama has in common with the families that follow its design.

#include "models/family.hpp"

namespace troupe::train {

struct LlamaVariant {
  bool qkv_bias = false;
  bool output_bias = false;  ///< Of attention's output projection.
  bool head_norm = false;    ///< RMSNorm on each query and key, before the rotation.
};

[[nodiscard]] Transformer build_llama_like(nn::Model& model, const ModelShape& shape,
                                           const LlamaVariant& variant);

inline constexpr ShapeNames llama_config_names{
    "num_hidden_layers", "num_attention_heads", "hidden_size", "max_position_embeddings",
    "vocab_size",        "num_key_value_heads", "rope_theta"};

/// A key that is left out has the value of `defaults`. All of these families default to 32 layers of 32
/// heads, 4096 wide.
[[nodiscard]] ModelShape read_llama_like(const JsonField& config, const ModelShape& defaults);
[[nodiscard]] Json write_llama_like(const ModelShape& shape);

/// Reads `sliding_window`, which is 4096 if it is left out, and `layer_types`. Without that list, the layers
/// from `first_sliding_layer` on have the window.
void read_sliding_window(const JsonField& config, std::size_t first_sliding_layer, ModelShape& shape);
[[nodiscard]] Json layer_types_of(const ModelShape& shape);

/// The same for Qwen's keys, which can also turn the window off.
void read_qwen_window(const JsonField& config, ModelShape& shape);
[[nodiscard]] Json write_qwen(const ModelShape& shape);

}  // namespace troupe::train
