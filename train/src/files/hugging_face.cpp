#include "files/hugging_face.hpp"

#include <troupe/datasets/text.hpp>

#include "config_rules.hpp"
#include "files/json.hpp"
#include "files/output_file.hpp"
#include "model/gpt2.hpp"

#include <fmt/format.h>

#include <array>
#include <memory>
#include <set>

namespace troupe::train {
namespace {

namespace fs = std::filesystem;

constexpr auto tokenizer_files =
    std::to_array<const char*>({"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json",
                                "added_tokens.json", "vocab.json", "merges.txt"});

void refuse_missing_features(const JsonField& config) {
  if (config["model_type"].json().is_null()) config["model_type"].refuse("\"gpt2\"");
  config.only_supports("model_type", "gpt2");
  config.only_supports("tie_word_embeddings", true);
  config.only_supports("scale_attn_weights", true);
  config.only_supports("scale_attn_by_inverse_layer_idx", false);
  config.only_supports("add_cross_attention", false);
  config.only_supports("pruned_heads", Json::object());
  config.only_supports("quantization_config", nullptr);
  const std::string activation =
      config.has("activation_function") ? config["activation_function"].text() : "";
  // Three names for GELU's tanh form.
  if (activation != "gelu_pytorch_tanh" && activation != "gelu_fast")
    config.only_supports("activation_function", "gelu_new");
}

/// Keys that are left out have the defaults of transformers' GPT2Config.
ModelShape shape_in(const JsonField& config, const fs::path& file) {
  const auto size = [&](const std::string& key, const std::string& alias, std::size_t fallback) {
    if (config.has(alias)) return config[alias].count();
    return config.has(key) ? config[key].count() : fallback;
  };
  const ModelShape shape{
      .layers = size("n_layer", "num_hidden_layers", 12),
      .heads = size("n_head", "num_attention_heads", 12),
      .width = size("n_embd", "hidden_size", 768),
      .context = size("n_positions", "max_position_embeddings", 1024),
      .vocabulary = size("vocab_size", "vocab_size", 50257),
      .inner_width = size("n_inner", "n_inner", 0),
      .norm_epsilon = config.has("layer_norm_epsilon") ? config["layer_norm_epsilon"].number() : 1e-5};
  try {
    check_shape(shape, {"n_layer", "n_head", "n_embd", "n_positions", "vocab_size"});
  } catch (const InvalidArgument& error) {
    throw InvalidData{file.string() + ": " + error.what()};
  }
  return shape;
}

std::vector<std::size_t> stored_shape(const Parameter& parameter) {
  if (parameter.kind == Parameter::Kind::Vector) return {parameter.cols};
  if (parameter.kind == Parameter::Kind::Matrix) return {parameter.rows, parameter.cols};
  return {parameter.cols, parameter.rows};
}

std::vector<float> transposed(const std::vector<float>& matrix, std::size_t rows, std::size_t cols) {
  constexpr std::size_t band = 16;  // Rows read together, so that writes fill whole cache lines.
  std::vector<float> result(matrix.size());
  for (std::size_t first = 0; first < rows; first += band) {
    for (std::size_t col = 0; col < cols; ++col) {
      for (std::size_t row = first; row < std::min(first + band, rows); ++row)
        result[col * rows + row] = matrix[row * cols + col];
    }
  }
  return result;
}

std::set<fs::path> weight_files(const fs::path& folder) {
  const fs::path single = folder / "model.safetensors";
  const fs::path index = folder / "model.safetensors.index.json";
  if (exists(single)) return {single};
  if (!exists(index)) {
    throw NotFound{single.string() + " does not exist" +
                   (exists(folder / "pytorch_model.bin")
                        ? "; pytorch_model.bin is not supported, so save the model again as safetensors"
                        : "")};
  }
  const Json root = JsonField::parse(datasets::read_text(index, most_model_text_bytes), index);
  std::set<fs::path> files;
  for (const auto& [name, file] : JsonField{root, index}["weight_map"].members()) {
    if (file.text().find('/') != std::string::npos) file.refuse("the name of a file in the same folder");
    files.insert(folder / file.text());
  }
  return files;
}

struct StoredTensor {
  std::shared_ptr<const SafetensorsFile> file;
  std::string name;
};

/// By the names of `Parameter`. Older files leave out "transformer.", and hold each layer's causal mask.
std::map<std::string, StoredTensor> stored_tensors(const fs::path& folder) {
  std::map<std::string, StoredTensor> tensors;
  for (const fs::path& path : weight_files(folder)) {
    const auto file = std::make_shared<const SafetensorsFile>(path);
    for (const auto& [name, entry] : file->entries()) {
      if (name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias")) continue;
      tensors[name.starts_with("transformer.") || name == "lm_head.weight" ? name : "transformer." + name] = {
          file, name};
    }
  }
  // The head is tied to the token table, which a file may hold under either name or both.
  if (auto head = tensors.extract("lm_head.weight")) tensors.emplace("transformer.wte.weight", head.mapped());
  return tensors;
}

}  // namespace

ModelFiles ModelFiles::describe(const ModelShape& shape) {
  const Json config{{"architectures", {"GPT2LMHeadModel"}},
                    {"model_type", "gpt2"},
                    {"n_layer", shape.layers},
                    {"n_head", shape.heads},
                    {"n_embd", shape.width},
                    {"n_positions", shape.context},
                    {"vocab_size", shape.vocabulary},
                    {"n_inner", shape.inner_width == 0 ? Json{} : Json(shape.inner_width)},
                    {"layer_norm_epsilon", shape.norm_epsilon},
                    {"activation_function", "gelu_new"},
                    {"attn_pdrop", 0.0},
                    {"embd_pdrop", 0.0},
                    {"resid_pdrop", 0.0},
                    {"bos_token_id", nullptr},
                    {"eos_token_id", nullptr},
                    {"tie_word_embeddings", true},
                    {"dtype", "float32"}};
  return {.shape = shape, .texts = {{"config.json", config.dump(2) + "\n"}}};
}

ModelFiles ModelFiles::read(const fs::path& folder) {
  if (!is_directory(folder)) throw NotFound{"there is no model folder " + folder.string()};
  if (!exists(folder / "config.json")) {
    std::string hint;
    if (exists(folder / "model/config.json")) hint = "; did you mean " + (folder / "model").string() + "?";
    if (exists(folder / "manifest.json")) hint = "; `troupe checkpoint export` makes one from a checkpoint";
    throw NotFound{folder.string() + " has no config.json, so it is not a model folder" + hint};
  }
  std::map<std::string, std::string> texts;
  const auto keep = [&](const char* name) {
    if (exists(folder / name)) texts[name] = datasets::read_text(folder / name, most_model_text_bytes);
  };
  keep("config.json");
  keep("generation_config.json");
  std::ranges::for_each(tokenizer_files, keep);
  return parse(std::move(texts), folder);
}

ModelFiles ModelFiles::parse(std::map<std::string, std::string> texts, const fs::path& folder) {
  const fs::path file = folder / "config.json";
  Json root = JsonField::parse(texts["config.json"], file);
  const JsonField config{root, file};
  refuse_missing_features(config);
  ModelFiles files{.shape = shape_in(config, file), .texts = std::move(texts)};
  if (config.has("eos_token_id")) {
    const JsonField end = config["eos_token_id"];
    for (const std::size_t id : end.json().is_array() ? end.counts() : std::vector{end.count()}) {
      if (id < files.shape.vocabulary) files.end_tokens.push_back(static_cast<std::int32_t>(id));
    }
  }
  // Weights are always saved in fp32, whatever they were loaded from.
  if (root.contains("torch_dtype")) root["torch_dtype"] = "float32";
  root["dtype"] = "float32";
  files.texts["config.json"] = root.dump(2) + "\n";
  return files;
}

std::string ModelFiles::tokenizer() const {
  return texts.contains("tokenizer.json") ? texts.at("tokenizer.json") : "";
}

void ModelFiles::set_tokenizer(std::string json) {
  for (const char* name : tokenizer_files) texts.erase(name);
  texts["tokenizer.json"] = std::move(json);
  texts["tokenizer_config.json"] = "{\"tokenizer_class\": \"PreTrainedTokenizerFast\"}\n";
}

ParameterSource open_weights(const fs::path& folder, const Layout& layout) {
  std::map<std::string, StoredTensor> unused = stored_tensors(folder);
  std::map<std::string, StoredTensor> used;
  for (const Layer& layer : layout) {
    for (const Parameter& parameter : layer) {
      auto stored = unused.extract(parameter.name);
      if (!stored)
        throw InvalidData{fmt::format("the weights in {} lack {}", folder.string(), parameter.name)};
      const auto& [file, name] = stored.mapped();
      if (const auto& shape = file->entries().at(name).shape; shape != stored_shape(parameter)) {
        throw InvalidData{fmt::format("{}: {} has the shape [{}], but config.json calls for [{}]",
                                      file->path().string(), name, fmt::join(shape, ", "),
                                      fmt::join(stored_shape(parameter), ", "))};
      }
      file->read(name, 0, {});  // Checks its type and size now.
      used.insert(std::move(stored));
    }
  }
  if (!unused.empty()) {
    const auto& [file, name] = unused.begin()->second;
    throw InvalidData{
        fmt::format("{} holds {}, which the model in config.json does not use", file->path().string(), name)};
  }
  return [used = std::move(used)](const Parameter& parameter, std::size_t first, std::span<float> values) {
    const auto& [file, name] = used.at(parameter.name);
    if (parameter.kind != Parameter::Kind::TransposedMatrix) {
      file->read(name, first, values);
      return;
    }
    std::vector<float> whole(parameter.size());
    file->read(name, 0, whole);
    std::copy_n(&transposed(whole, parameter.cols, parameter.rows)[first], values.size(), values.begin());
  };
}

void save_model(const fs::path& folder, const ModelFiles& files, const ParameterSource& weights) {
  PendingFolder pending{folder};
  for (const auto& [name, text] : files.texts) write_atomically(pending.path() / name, text);

  const Layout layout = gpt2_layout(files.shape);
  std::vector<NamedShape> tensors;
  for (const Layer& layer : layout) {
    for (const Parameter& parameter : layer) tensors.push_back({parameter.name, stored_shape(parameter)});
  }
  OutputFile file{pending.path() / "model.safetensors"};
  file.write(safetensors_header(tensors, {{"format", "pt"}}));
  for (const Layer& layer : layout) {
    for (const Parameter& parameter : layer) {
      std::vector<float> values(parameter.size());
      weights(parameter, 0, values);
      if (parameter.kind == Parameter::Kind::TransposedMatrix)
        values = transposed(values, parameter.rows, parameter.cols);
      file.write(std::as_bytes(std::span{values}));
    }
  }
  file.sync();
  pending.publish();
}

}  // namespace troupe::train
