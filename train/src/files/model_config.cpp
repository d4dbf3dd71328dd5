#include "files/model_config.hpp"

#include "config/config_rules.hpp"

#include <cmath>

namespace troupe::train {
namespace {

using Scaling = RotaryShape::Scaling;

std::size_t count_or(const JsonField& object, const std::string& key, std::size_t fallback) {
  return object.has(key) ? object[key].count() : fallback;
}

double number_or(const JsonField& object, const std::string& key, double fallback) {
  return object.has(key) ? object[key].number() : fallback;
}

std::string text_or(const JsonField& object, const std::string& key, const std::string& fallback) {
  return object.has(key) ? object[key].text() : fallback;
}

ModelShape gpt2_shape_in(const JsonField& config) {
  config.only_supports("tie_word_embeddings", true);
  config.only_supports("scale_attn_weights", true);
  config.only_supports("scale_attn_by_inverse_layer_idx", false);
  config.only_supports("add_cross_attention", false);
  // Three names for GELU's tanh form.
  if (const std::string activation = text_or(config, "activation_function", "");
      activation != "gelu_pytorch_tanh" && activation != "gelu_fast") {
    config.only_supports("activation_function", "gelu_new");
  }
  const auto size = [&](const std::string& key, const std::string& alias, std::size_t fallback) {
    return config.has(alias) ? config[alias].count() : count_or(config, key, fallback);
  };
  return {.layers = size("n_layer", "num_hidden_layers", 12),
          .heads = size("n_head", "num_attention_heads", 12),
          .width = size("n_embd", "hidden_size", 768),
          .context = size("n_positions", "max_position_embeddings", 1024),
          .vocabulary = count_or(config, "vocab_size", 50257),
          .inner_width = count_or(config, "n_inner", 0),
          .norm_epsilon = number_or(config, "layer_norm_epsilon", 1e-5)};
}

void read_yarn(const JsonField& rope, std::size_t context, RotaryShape& rotary) {
  rope.only_supports("truncate", true);
  rope.only_supports("mscale", nullptr);
  rotary.factor =
      number_or(rope, "factor", static_cast<double>(context) / static_cast<double>(rotary.original_context));
  rotary.few_turns = number_or(rope, "beta_slow", 1);
  rotary.many_turns = number_or(rope, "beta_fast", 32);
  rotary.magnitude = number_or(rope, "attention_factor", 1 + 0.1 * std::log(std::max(rotary.factor, 1.0)));
}

/// Older files have `rope_theta` beside `rope_scaling`, and newer ones have it within `rope_parameters`.
RotaryShape rotary_in(const JsonField& config, std::size_t context) {
  config.only_supports("partial_rotary_factor", 1);
  config.only_supports("rope_interleaved", false);
  RotaryShape rotary{.base = number_or(config, "rope_theta", 10'000)};
  const bool older = config.has("rope_scaling") && !config["rope_scaling"].json().empty();
  const std::string key = older ? "rope_scaling" : "rope_parameters";
  if (!config.has(key)) return rotary;
  const JsonField rope = config[key];
  if (!rope.json().is_object()) rope.refuse("an object");
  rope.only_supports("partial_rotary_factor", 1);
  rotary.base = number_or(rope, "rope_theta", rotary.base);
  const std::string type_key = rope.has("rope_type") ? "rope_type" : "type";
  const std::string type = text_or(rope, type_key, "default");
  // Dynamic scaling changes nothing within the model's context, and no text goes beyond that.
  if (type == "default" || type == "dynamic") return rotary;
  if (type == "linear")
    return {.base = rotary.base, .scaling = Scaling::Linear, .factor = rope["factor"].number()};

  const std::string original = "original_max_position_embeddings";
  rotary.original_context = count_or(config, original, count_or(rope, original, context));
  if (rotary.original_context == 0) (config.has(original) ? config : rope)[original].refuse("at least 1");
  if (type == "yarn") {
    rotary.scaling = Scaling::Yarn;
    read_yarn(rope, context, rotary);
  } else if (type == "llama3") {
    rotary.scaling = Scaling::Llama3;
    rotary.factor = rope["factor"].number();
    rotary.few_turns = rope["low_freq_factor"].number();
    rotary.many_turns = rope["high_freq_factor"].number();
  } else {
    rope[type_key].refuse(
        R"("default", "linear", "dynamic", "llama3" or "yarn", the scalings that Troupe has)");
  }
  return rotary;
}

/// As PyTorch takes an index: a negative one, which early Llamas have, counts from the end.
std::optional<std::size_t> padding_token_in(const JsonField& config, std::size_t vocabulary) {
  if (!config.has("pad_token_id")) return std::nullopt;
  const JsonField field = config["pad_token_id"];
  const double id = field.number();
  const auto count = static_cast<double>(vocabulary);
  // Only training needs it, and a token outside the vocabulary is never an input.
  if (id < -count || id >= count) return std::nullopt;
  return id < 0 ? static_cast<std::size_t>(count + id) : field.count();
}

ModelShape llama_shape_in(const JsonField& config) {
  config.only_supports("attention_bias", false);
  config.only_supports("mlp_bias", false);
  if (text_or(config, "hidden_act", "") != "swish") config.only_supports("hidden_act", "silu");
  const std::size_t context = count_or(config, "max_position_embeddings", 2048);
  const std::size_t vocabulary = count_or(config, "vocab_size", 32000);
  return {.layers = count_or(config, "num_hidden_layers", 32),
          .heads = count_or(config, "num_attention_heads", 32),
          .width = count_or(config, "hidden_size", 4096),
          .context = context,
          .vocabulary = vocabulary,
          .inner_width = count_or(config, "intermediate_size", 11008),
          .norm_epsilon = number_or(config, "rms_norm_eps", 1e-6),
          .architecture = Architecture::Llama,
          .kv_heads = count_or(config, "num_key_value_heads", 0),
          .head_width = count_or(config, "head_dim", 0),
          .tied_head = config.has("tie_word_embeddings") && config["tie_word_embeddings"].flag(),
          .rotary = rotary_in(config, context),
          .padding_token = padding_token_in(config, vocabulary)};
}

Json rope_scaling_of(const RotaryShape& rotary) {
  if (rotary.scaling == Scaling::None) return nullptr;
  Json rope{{"rope_type", "linear"}, {"factor", rotary.factor}};
  if (rotary.scaling == Scaling::Linear) return rope;
  const bool yarn = rotary.scaling == Scaling::Yarn;
  rope["rope_type"] = yarn ? "yarn" : "llama3";
  rope["original_max_position_embeddings"] = rotary.original_context;
  rope[yarn ? "beta_slow" : "low_freq_factor"] = rotary.few_turns;
  rope[yarn ? "beta_fast" : "high_freq_factor"] = rotary.many_turns;
  if (yarn) rope["attention_factor"] = rotary.magnitude;
  return rope;
}

}  // namespace

ModelShape shape_in(const JsonField& config, const std::string& file) {
  const JsonField type = config["model_type"];
  const bool llama = type.json() == "llama";
  if (type.json().is_null()) type.refuse(R"("gpt2" or "llama")");
  if (!llama && type.json() != "gpt2") {
    throw Unsupported{file + ": model_type is " + type.json().dump().substr(0, 60) +
                      R"(; Troupe has "gpt2" and "llama")"};
  }
  config.only_supports("pruned_heads", Json::object());
  config.only_supports("quantization_config", nullptr);
  const ModelShape shape = llama ? llama_shape_in(config) : gpt2_shape_in(config);
  try {
    check_shape(shape, llama ? ShapeNames{"num_hidden_layers", "num_attention_heads", "hidden_size",
                                          "max_position_embeddings", "vocab_size", "num_key_value_heads",
                                          "rope_theta"}
                             : ShapeNames{"n_layer", "n_head", "n_embd", "n_positions", "vocab_size"});
  } catch (const InvalidArgument& error) {
    throw InvalidData{file + ": " + error.what()};
  }
  return shape;
}

Json config_of(const ModelShape& shape) {
  Json config{{"vocab_size", shape.vocabulary},
              {"bos_token_id", nullptr},
              {"eos_token_id", nullptr},
              {"tie_word_embeddings", shape.tied_head},
              {"dtype", "float32"}};
  if (shape.is_llama()) {
    config.update({{"architectures", {"LlamaForCausalLM"}},
                   {"model_type", "llama"},
                   {"num_hidden_layers", shape.layers},
                   {"num_attention_heads", shape.heads},
                   {"num_key_value_heads", shape.key_value_heads()},
                   {"head_dim", shape.width_per_head()},
                   {"hidden_size", shape.width},
                   {"max_position_embeddings", shape.context},
                   {"intermediate_size", shape.feed_forward_width()},
                   {"rms_norm_eps", shape.norm_epsilon},
                   {"hidden_act", "silu"},
                   {"pad_token_id", shape.padding_token ? Json(*shape.padding_token) : Json{}},
                   {"rope_theta", shape.rotary.base},
                   {"rope_scaling", rope_scaling_of(shape.rotary)}});
    return config;
  }
  config.update({{"architectures", {"GPT2LMHeadModel"}},
                 {"model_type", "gpt2"},
                 {"n_layer", shape.layers},
                 {"n_head", shape.heads},
                 {"n_embd", shape.width},
                 {"n_positions", shape.context},
                 {"n_inner", shape.inner_width == 0 ? Json{} : Json(shape.inner_width)},
                 {"layer_norm_epsilon", shape.norm_epsilon},
                 {"activation_function", "gelu_new"},
                 {"attn_pdrop", 0.0},
                 {"embd_pdrop", 0.0},
                 {"resid_pdrop", 0.0}});
  return config;
}

}  // namespace troupe::train
