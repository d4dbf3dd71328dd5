#pragma once

#include <troupe/train/config.hpp>
#include <troupe/train/nn.hpp>

#include "config/config_rules.hpp"
#include "files/json.hpp"

#include <functional>
#include <string>
#include <vector>

namespace troupe::train {

/// What a transformer is given, as one flat list of tokens.
struct TokenInputs {
  nn::Value tokens;
  nn::Value positions;  ///< Each token's, within its own sequence.
  /// Causal attention, within the batch or to a cache. A window of 0 has no limit.
  std::function<nn::Value(nn::Value qkv, const compute::Heads& heads, std::size_t window)> attend;
};

/// A model from its tokens to its last hidden states. Layer 0 of its nn::Model holds the embeddings.
struct Transformer {
  using Layer = std::function<nn::Value(nn::Value, const TokenInputs&)>;

  nn::Weight token_table;
  std::function<nn::Value(const TokenInputs&)> embed;
  std::vector<Layer> layers;  ///< Each block, and then the final norm.
};

/// One `model_type` of transformers. Each file of families/ defines one.
struct Family {
  std::string name;
  std::string class_name;  ///< Such as "Llama".
  std::string language_model_class = class_name + "ForCausalLM";
  Architecture architecture = Architecture::Llama;
  ShapeNames config_names;  ///< For messages about its config.json.
  /// Keys that are left out have transformers' defaults. A feature that Troupe lacks is refused by name.
  ModelShape (*read_config)(const JsonField& config) = nullptr;
  /// The family's own keys, as old and new versions of transformers read them.
  Json (*write_config)(const ModelShape& shape) = nullptr;
  Transformer (*build)(nn::Model& model, const ModelShape& shape) = nullptr;
};

using Families = std::vector<Family>;

[[nodiscard]] const Families& all_families();
/// Null if there is none.
[[nodiscard]] const Family* find_family(std::string_view name);
/// Such as `"gpt2", "llama" or "mistral"`.
[[nodiscard]] std::string family_names();
/// Throws InvalidArgument if the shape names none.
[[nodiscard]] const Family& family_of(const ModelShape& shape);
/// Makes `shape` one of that family.
void set_family(ModelShape& shape, const Family& family);

/// From Hugging Face's config.json, which messages call `file`.
[[nodiscard]] ModelShape shape_in(const JsonField& config, const std::string& file);
[[nodiscard]] Json config_of(const ModelShape& shape);

// What families share.

/// A token table is padded to this, because it is then a faster output matrix.
inline constexpr std::size_t vocabulary_multiple = 64;

/// The standard deviation that initializes a projection into the residual stream.
[[nodiscard]] float residual_deviation(const ModelShape& shape);

}  // namespace troupe::train
