#include "models/llama_like.hpp"

#include <cmath>
#include <numeric>

namespace troupe::train {
namespace {

using Scaling = RotaryShape::Scaling;

void read_yarn(const JsonField& rope, std::size_t context, RotaryShape& rotary) {
  rope.only_supports("truncate", true);
  rope.only_supports("mscale", nullptr);
  rotary.factor =
      rope.number_or("factor", static_cast<double>(context) / static_cast<double>(rotary.original_context));
  rotary.few_turns = rope.number_or("beta_slow", 1);
  rotary.many_turns = rope.number_or("beta_fast", 32);
  rotary.magnitude = rope.number_or("attention_factor", 1 + 0.1 * std::log(std::max(rotary.factor, 1.0)));
}

/// Older files have `rope_theta` beside `rope_scaling`, and newer ones have it within `rope_parameters`.
RotaryShape rotary_in(const JsonField& config, std::size_t context) {
  config.only_supports("partial_rotary_factor", 1);
  config.only_supports("rope_interleaved", false);
  RotaryShape rotary{.base = config.number_or("rope_theta", 10'000)};
  const bool older = config.has("rope_scaling") && !config["rope_scaling"].json().empty();
  const std::string key = older ? "rope_scaling" : "rope_parameters";
  if (!config.has(key)) return rotary;
  const JsonField rope = config[key];
  if (!rope.json().is_object()) rope.refuse("an object");
  rope.only_supports("partial_rotary_factor", 1);
  rotary.base = rope.number_or("rope_theta", rotary.base);
  const std::string type_key = rope.has("rope_type") ? "rope_type" : "type";
  const std::string type = rope.text_or(type_key, "default");
  // Dynamic scaling changes nothing within the model's context, and no text goes beyond that.
  if (type == "default" || type == "dynamic") return rotary;
  if (type == "linear")
    return {.base = rotary.base, .scaling = Scaling::Linear, .factor = rope["factor"].number()};

  const std::string original = "original_max_position_embeddings";
  rotary.original_context = config.count_or(original, rope.count_or(original, context));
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

ModelShape read_llama_like(const JsonField& config, const ModelShape& defaults) {
  if (config.text_or("hidden_act", "") != "swish") config.only_supports("hidden_act", "silu");
  const std::size_t context = config.count_or("max_position_embeddings", defaults.context);
  const std::size_t vocabulary = config.count_or("vocab_size", defaults.vocabulary);
  const std::string kv_heads = "num_key_value_heads";  // If it is null, each head has its own.
  return {.layers = config.count_or("num_hidden_layers", 32),
          .heads = config.count_or("num_attention_heads", 32),
          .width = config.count_or("hidden_size", 4096),
          .context = context,
          .vocabulary = vocabulary,
          .inner_width = config.count_or("intermediate_size", defaults.inner_width),
          .norm_epsilon = config.number_or("rms_norm_eps", 1e-6),
          .kv_heads = config.count_or(kv_heads, config.json().contains(kv_heads) ? 0 : defaults.kv_heads),
          .head_width = config.count_or("head_dim", defaults.head_width),
          .tied_head = config.flag_or("tie_word_embeddings", false),
          .rotary = rotary_in(config, context),
          .padding_token = padding_token_in(config, vocabulary)};
}

Json write_llama_like(const ModelShape& shape) {
  return {{"num_hidden_layers", shape.layers},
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
          {"rope_scaling", rope_scaling_of(shape.rotary)}};
}

void read_sliding_window(const JsonField& config, std::size_t first_sliding_layer, ModelShape& shape) {
  const std::string key = "sliding_window";
  shape.sliding_window = config.count_or(key, config.json().contains(key) ? 0 : 4096);
  if (config.has(key) && shape.sliding_window == 0) config[key].refuse("at least 1, or null");
  if (shape.sliding_window == 0) return;
  if (!config.has("layer_types")) {
    shape.full_attention_layers.resize(std::min({first_sliding_layer, shape.layers, most_layers}));
    std::iota(shape.full_attention_layers.begin(), shape.full_attention_layers.end(), 0);
    return;
  }
  const std::vector<JsonField> types = config["layer_types"].items();
  if (types.size() != shape.layers) config["layer_types"].refuse("a list with an entry for each layer");
  for (std::size_t layer = 0; layer < types.size(); ++layer) {
    if (types[layer].text() == "full_attention") {
      shape.full_attention_layers.push_back(layer);
    } else if (types[layer].text() != "sliding_attention") {
      types[layer].refuse(R"("full_attention" or "sliding_attention")");
    }
  }
}

Json layer_types_of(const ModelShape& shape) {
  Json types = Json::array();
  for (std::size_t layer = 0; layer < shape.layers; ++layer)
    types.push_back(shape.window_of(layer) == 0 ? "full_attention" : "sliding_attention");
  return types;
}

void read_qwen_window(const JsonField& config, ModelShape& shape) {
  if (config.flag_or("use_sliding_window", false))
    read_sliding_window(config, config.count_or("max_window_layers", 28), shape);
  if (shape.sliding_window != 0 || !config.has("layer_types")) return;
  for (const JsonField& type : config["layer_types"].items()) {
    if (type.text() != "full_attention")
      type.refuse(R"("full_attention", since no sliding window is in use)");
  }
}

Json write_qwen(const ModelShape& shape) {
  Json config = write_llama_like(shape);
  config.update({{"use_sliding_window", shape.sliding_window != 0},
                 {"sliding_window", shape.sliding_window == 0 ? Json{} : Json(shape.sliding_window)},
                 {"max_window_layers", shape.full_attention_layers.size()},
                 {"layer_types", layer_types_of(shape)}});
  return config;
}

}  // namespace troupe::train
