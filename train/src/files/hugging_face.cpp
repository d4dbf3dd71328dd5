#include "files/hugging_face.hpp"

#include <troupe/datasets/text.hpp>

#include "files/adapter.hpp"
#include "files/output_file.hpp"
#include "files/paths.hpp"
#include "models/family.hpp"

#include <fmt/format.h>

#include <array>

namespace troupe::train {
namespace {

namespace fs = std::filesystem;

constexpr auto tokenizer_files =
    std::to_array<const char*>({"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json",
                                "added_tokens.json", "chat_template.jinja", "vocab.json", "merges.txt"});

void read_texts(const fs::path& folder, std::span<const char* const> names,
                std::map<std::string, std::string>& texts) {
  for (const char* name : names) {
    if (path_exists(folder / name)) texts[name] = datasets::read_text(folder / name, most_model_text_bytes);
  }
}

void require_model_folder(const fs::path& folder) {
  if (!folder_exists(folder)) throw NotFound{"there is no model folder " + folder.string()};
  if (path_exists(folder / "config.json")) return;
  std::string hint;
  if (path_exists(folder / "model/config.json") || path_exists(folder / "model" / adapter_config_file))
    hint = "; did you mean " + (folder / "model").string() + "?";
  if (path_exists(folder / "manifest.json"))
    hint = "; `troupe checkpoint export` makes one from a checkpoint";
  throw NotFound{folder.string() + " has no config.json, so it is not a model folder" + hint};
}

/// Empty if the file names none.
std::vector<std::size_t> end_tokens_in(const JsonField& config) {
  if (!config.has("eos_token_id")) return {};
  const JsonField end = config["eos_token_id"];
  return end.json().is_array() ? end.counts() : std::vector{end.count()};
}

/// The text of a config.json whose weights have this type.
std::string with_type(Json config, const char* type) {
  if (config.contains("torch_dtype")) config["torch_dtype"] = type;
  config["dtype"] = type;
  return config.dump(2) + "\n";
}

}  // namespace

ModelFiles ModelFiles::describe(const ModelShape& shape) {
  const Json config = config_of(shape);
  const ModelShape kept = family_of(shape).read_config({config, "config.json"});
  const auto require_kept = [&](bool same, const char* setting) {
    if (!same)
      throw InvalidArgument{
          fmt::format("a model of the architecture \"{}\" cannot have {}", family_of(shape).name, setting)};
  };
  require_kept(kept.sliding_window == shape.sliding_window, "a model.sliding_window");
  require_kept(kept.attention_bias == shape.attention_bias, "`attention_bias`");
  require_kept(kept.mlp_bias == shape.mlp_bias, "`mlp_bias`");
  return {.shape = shape, .texts = {{"config.json", config.dump(2) + "\n"}}};
}

ModelFiles ModelFiles::read(const fs::path& folder, const fs::path& adapter) {
  require_model_folder(folder);
  std::map<std::string, std::string> texts;
  read_texts(folder, std::array{"config.json", "generation_config.json"}, texts);
  if (!adapter.empty()) read_texts(adapter, std::array{"generation_config.json"}, texts);
  const bool own_tokenizer = !adapter.empty() && path_exists(adapter / "tokenizer.json");
  read_texts(own_tokenizer ? adapter : folder, tokenizer_files, texts);
  return parse(std::move(texts), folder);
}

ModelFiles ModelFiles::read_config(const fs::path& folder) {
  require_model_folder(folder);
  std::map<std::string, std::string> texts;
  read_texts(folder, std::array{"config.json"}, texts);
  return parse(std::move(texts), folder);
}

ModelFiles ModelFiles::parse_config(const std::map<std::string, std::string>& texts, const fs::path& folder) {
  std::map<std::string, std::string> configs;
  for (const char* name : {"config.json", adapter_config_file}) {
    if (texts.contains(name)) configs[name] = texts.at(name);
  }
  return parse(std::move(configs), folder);
}

ModelFiles ModelFiles::parse(std::map<std::string, std::string> texts, const fs::path& folder) {
  const fs::path file = folder / "config.json";
  Json root = JsonField::parse(texts["config.json"], file);
  const JsonField config{root, file};
  ModelFiles files{.shape = shape_in(config, file), .texts = std::move(texts)};
  std::vector<std::size_t> ends = end_tokens_in(config);
  if (const std::string name = "generation_config.json"; files.texts.contains(name)) {
    const Json generation = JsonField::parse(files.texts[name], folder / name);
    if (auto own = end_tokens_in({generation, folder / name}); !own.empty()) ends = std::move(own);
  }
  for (const std::size_t id : ends) {
    if (id < files.shape.vocabulary) files.end_tokens.push_back(static_cast<std::int32_t>(id));
  }
  files.scores = config.has("architectures") &&
                 root["architectures"].dump().find("ForSequenceClassification") != std::string::npos;
  if (files.texts.contains(adapter_config_file))
    files.adapter = parse_adapter(files.texts[adapter_config_file], folder / adapter_config_file);
  // Weights are saved in fp32 unless bf16 is asked for, whatever they were loaded from.
  files.texts["config.json"] = with_type(std::move(root), "float32");
  return files;
}

void ModelFiles::set_adapter(const AdapterSpec& given) {
  adapter = given;
  texts[adapter_config_file] = adapter_config_of(given, shape);
}

ModelFiles ModelFiles::with_score_head() const {
  std::map<std::string, std::string> changed = texts;
  Json root = JsonField::parse(changed["config.json"], "config.json");
  root["architectures"] = {family_of(shape).class_name + "ForSequenceClassification"};
  root["id2label"] = {{"0", "score"}};
  root["label2id"] = {{"score", 0}};
  root["pad_token_id"] = nullptr;  // It may be the end token, which transformers would then skip.
  changed["config.json"] = root.dump();
  changed.erase("generation_config.json");
  return parse(std::move(changed), {});
}

std::string ModelFiles::tokenizer() const {
  return texts.contains("tokenizer.json") ? texts.at("tokenizer.json") : "";
}

void ModelFiles::set_tokenizer(std::string json) {
  for (const char* name : tokenizer_files) texts.erase(name);
  texts["tokenizer.json"] = std::move(json);
  texts["tokenizer_config.json"] = "{\"tokenizer_class\": \"PreTrainedTokenizerFast\"}\n";
}

void write_model_files(const fs::path& folder, const ModelFiles& files, const ParameterSource& weights,
                       Precision precision) {
  std::map<std::string, std::string> texts = files.texts;
  if (files.adapter) {
    // transformers would take a folder with a config.json for a whole model. The end tokens stay, since
    // training may have added one.
    texts.erase("config.json");
    if (!files.end_tokens.empty())
      texts.try_emplace("generation_config.json", Json{{"eos_token_id", files.end_tokens}}.dump(2) + "\n");
  } else if (precision == Precision::Bf16) {
    texts["config.json"] = with_type(JsonField::parse(texts["config.json"], "config.json"), "bfloat16");
  }
  const std::string config = files.adapter ? adapter_config_file : "config.json";
  for (const auto& [name, text] : texts) {
    if (name != config) write_atomically(folder / name, text);
  }
  write_weights(folder / (files.adapter ? adapter_weights_file : "model.safetensors"),
                trained_part(files.layout()), weights, precision);
  if (texts.contains(config)) write_atomically(folder / config, texts.at(config));
}

void save_model(const fs::path& folder, const ModelFiles& files, const ParameterSource& weights,
                Precision precision) {
  PendingFolder pending{folder};
  write_model_files(pending.path(), files, weights, precision);
  pending.publish();
}

}  // namespace troupe::train
