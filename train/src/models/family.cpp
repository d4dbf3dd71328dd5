#include "models/family.hpp"

#include <algorithm>
#include <cmath>

#include "all_families.hpp"

namespace troupe::train {
namespace {

std::string_view default_family(Architecture architecture) {
  return architecture == Architecture::Llama ? "llama" : "gpt2";
}

}  // namespace

const Families& all_families() {
  static const Families families = [] {
    Families all;
    add_all_families(all);
    return all;
  }();
  return families;
}

const Family* find_family(std::string_view name) {
  const auto found = std::ranges::find(all_families(), name, &Family::name);
  return found == all_families().end() ? nullptr : &*found;
}

std::string family_names() {
  std::string names;
  for (const Family& family : all_families()) {
    if (!names.empty()) names += &family == &all_families().back() ? " or " : ", ";
    names += "\"" + family.name + "\"";
  }
  return names;
}

const Family& family_of(const ModelShape& shape) {
  const Family* family =
      find_family(shape.family.empty() ? default_family(shape.architecture) : shape.family);
  if (family == nullptr)
    throw InvalidArgument{"the model's `family` is \"" + std::string{shape.family} + "\"; it must be " +
                          family_names()};
  if (family->architecture != shape.architecture)
    throw InvalidArgument{"the family \"" + std::string{shape.family} +
                          "\" has another `architecture` than the model"};
  return *family;
}

void set_family(ModelShape& shape, const Family& family) {
  shape.architecture = family.architecture;
  shape.family =
      family.name == default_family(family.architecture) ? std::string_view{} : std::string_view{family.name};
}

ModelShape shape_in(const JsonField& config, const std::string& file) {
  const JsonField type = config["model_type"];
  if (type.json().is_null()) type.refuse(family_names());
  const Family* family = type.json().is_string() ? find_family(type.text()) : nullptr;
  if (family == nullptr)
    throw Unsupported{file + ": model_type is " + type.json().dump().substr(0, 60) + "; Troupe has " +
                      family_names()};
  config.only_supports("pruned_heads", Json::object());
  config.only_supports("quantization_config", nullptr);
  config.only_supports("is_causal", true);
  config.only_supports("use_bidirectional_attention", false);
  ModelShape shape = family->read_config(config);
  set_family(shape, *family);
  try {
    check_shape(shape, family->config_names);
  } catch (const InvalidArgument& error) {
    throw InvalidData{file + ": " + error.what()};
  }
  return shape;
}

Json config_of(const ModelShape& shape) {
  const Family& family = family_of(shape);
  Json config{{"architectures", {family.language_model_class}},
              {"model_type", family.name},
              {"vocab_size", shape.vocabulary},
              {"bos_token_id", nullptr},
              {"eos_token_id", nullptr},
              {"tie_word_embeddings", shape.tied_head},
              {"dtype", "float32"}};
  config.update(family.write_config(shape));
  return config;
}

float residual_deviation(const ModelShape& shape) {
  return nn::LinearOptions{}.deviation / std::sqrt(2 * static_cast<float>(shape.layers));
}

}  // namespace troupe::train
