#include "files/adapter.hpp"

#include <troupe/compute/cpu_device.hpp>
#include <troupe/compute/ops/matmul.hpp>
#include <troupe/datasets/text.hpp>
#include <troupe/train/nn/modules.hpp>

#include "config/config_rules.hpp"
#include "files/json.hpp"
#include "files/model_weights.hpp"
#include "files/paths.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

namespace troupe::train {
namespace {

constexpr std::uint64_t most_adapter_config_bytes = std::uint64_t{16} << 20U;
constexpr double largest_adapter_alpha = 1e15;
constexpr std::string_view a_suffix = ".lora_A.weight";
constexpr std::string_view b_suffix = ".lora_B.weight";

/// In such a name, "@" starts no revision.
bool is_full_path(const std::string& model) { return model.starts_with('/') || in_object_store(model); }

std::string adapter_text(const std::filesystem::path& folder) {
  if (!folder_exists(folder)) throw NotFound{"there is no adapter folder " + folder.string()};
  if (!path_exists(folder / adapter_config_file)) refuse_as_no_adapter(folder);
  return datasets::read_text(folder / adapter_config_file, most_adapter_config_bytes);
}

std::shared_ptr<const SafetensorsFile> adapter_file(const std::filesystem::path& folder) {
  if (!path_exists(folder / adapter_weights_file) && path_exists(folder / "adapter_model.bin")) {
    throw NotFound{folder.string() +
                   " has adapter_model.bin, which is not supported; save the adapter again as safetensors"};
  }
  return std::make_shared<const SafetensorsFile>(folder / adapter_weights_file);
}

void refuse_other_kinds(const JsonField& config) {
  config.only_supports("peft_type", "LORA");
  config.only_supports("bias", "none");
  for (const char* key : {"use_dora", "use_qalora", "lora_bias"}) config.only_supports(key, false);
  for (const char* key : {"modules_to_save", "rank_pattern", "alpha_pattern", "trainable_token_indices",
                          "layer_replication", "target_parameters", "alora_invocation_tokens", "arrow_config",
                          "use_bdlora", "kasa_config", "velora_config", "monteclora_config"}) {
    if (config.has(key) && !config[key].json().empty()) config.only_supports(key, nullptr);
  }
  // Other initialization methods, such as PiSSA, also change the base model's weights.
  const std::string init = "init_lora_weights";
  if (!config.has(init) || !config[init].json().is_string()) return;
  const std::string& method = config[init].text();
  if (method != "gaussian" && method != "eva" && method != "orthogonal") config.only_supports(init, true);
}

std::string last_part_of(const std::string& module) { return module.substr(module.rfind('.') + 1); }

std::set<std::string> short_names(const std::vector<std::string>& modules) {
  std::set<std::string> names;
  for (const std::string& module : modules) names.insert(last_part_of(module));
  return names;
}

/// Adds rows of `scale * B * A` to a stretch of one stored matrix's elements.
class LowRankTerm {
 public:
  LowRankTerm(std::shared_ptr<const SafetensorsFile> file, const AdapterSpec& adapter)
      : file_{std::move(file)}, rank_{adapter.rank}, scale_{static_cast<float>(adapter.scale())} {}

  void add(const std::string& weight, std::size_t cols, std::size_t first, std::span<float> values) const {
    const std::string module = std::string{nn::adapter_prefix} + weight.substr(0, weight.rfind('.'));
    if (!file_->entries().contains(module + std::string{a_suffix})) return;
    const std::size_t first_row = first / cols;
    const std::size_t rows = (first + values.size() - 1) / cols + 1 - first_row;
    std::vector<float> a(rank_ * cols);
    std::vector<float> b(rows * rank_);
    std::vector<float> term(rows * cols);
    file_->read(module + std::string{a_suffix}, 0, a);
    file_->read(module + std::string{b_suffix}, first_row * rank_, b);
    const auto matrix = [](std::vector<float>& numbers, std::size_t width) {
      return compute::MatrixView{{numbers.data(), compute::DType::F32, numbers.size() / width, width}};
    };
    cpu_->run(compute::MatMul{matrix(b, rank_), matrix(a, cols), matrix(term, cols), scale_});
    std::ranges::transform(values, std::span{term}.subspan(first - first_row * cols), values.begin(),
                           std::plus{});
  }

 private:
  std::shared_ptr<const SafetensorsFile> file_;
  std::size_t rank_;
  float scale_;
  std::shared_ptr<compute::Device> cpu_ = compute::make_cpu_device(1);
};

}  // namespace

AdapterSpec parse_adapter(const std::string& text, const std::string& file) {
  const Json root = JsonField::parse(text, file);
  const JsonField config{root, file};
  refuse_other_kinds(config);
  AdapterSpec adapter{.rank = config.count_or("r", 8),
                      .alpha = config.number_or("lora_alpha", 8),
                      .rank_stabilized = config.flag_or("use_rslora", false),
                      .base_model = config.text_or("base_model_name_or_path", ""),
                      .dropout = config.number_or("lora_dropout", 0)};
  if (adapter.rank == 0 || adapter.rank > most_lora_rank)
    config["r"].refuse(fmt::format("from 1 to {}", most_lora_rank));
  if (std::abs(adapter.alpha) > largest_adapter_alpha) config["lora_alpha"].refuse("from -1e15 to 1e15");
  if (const std::string revision = config.text_or("revision", "");
      !revision.empty() && !is_full_path(adapter.base_model))
    adapter.base_model += "@" + revision;
  if (config.has("target_modules") && config["target_modules"].json().is_array()) {
    for (const JsonField& target : config["target_modules"].items()) adapter.targets.push_back(target.text());
  }
  return adapter;
}

std::string adapter_config_of(const AdapterSpec& adapter, const ModelShape& shape) {
  const std::size_t at = is_full_path(adapter.base_model) ? std::string::npos : adapter.base_model.find('@');
  const auto whole_alpha =
      static_cast<std::int64_t>(std::clamp(adapter.alpha, -largest_adapter_alpha, largest_adapter_alpha));
  const Json config{{"peft_type", "LORA"},
                    {"task_type", "CAUSAL_LM"},
                    {"base_model_name_or_path", adapter.base_model.substr(0, at)},
                    {"revision", at == std::string::npos ? Json{} : Json(adapter.base_model.substr(at + 1))},
                    {"r", adapter.rank},
                    {"lora_alpha", static_cast<double>(whole_alpha) == adapter.alpha ? Json(whole_alpha)
                                                                                     : Json(adapter.alpha)},
                    {"use_rslora", adapter.rank_stabilized},
                    {"target_modules", adapter.targets},
                    {"lora_dropout", 0.0},
                    {"bias", "none"},
                    {"fan_in_fan_out", !shape.is_llama()},
                    {"inference_mode", true}};
  return config.dump(2) + "\n";
}

void refuse_as_no_adapter(const std::filesystem::path& folder) {
  std::string hint;
  if (path_exists(folder / "model" / adapter_config_file))
    hint = "; did you mean " + (folder / "model").string() + "?";
  if (path_exists(folder / "manifest.json"))
    hint = "; `troupe checkpoint export` makes one from a checkpoint";
  throw NotFound{
      fmt::format("{} has no {}, so it is not a PEFT adapter{}", folder.string(), adapter_config_file, hint)};
}

std::string base_model_of(const std::filesystem::path& folder) {
  return parse_adapter(adapter_text(folder), folder / adapter_config_file).base_model;
}

AdapterSpec read_adapter(const std::filesystem::path& folder, const ModelShape& shape) {
  AdapterSpec adapter = parse_adapter(adapter_text(folder), folder / adapter_config_file);
  const auto file = adapter_file(folder);
  const std::vector<std::string> modules = adaptable_modules(shape);
  std::vector<std::string> adapted;
  std::set<std::string> expected;
  for (const std::string& module : modules) {
    const std::string stem = std::string{nn::adapter_prefix} + module;
    if (!file->entries().contains(stem + std::string{a_suffix}) &&
        !file->entries().contains(stem + std::string{b_suffix}))
      continue;
    adapted.push_back(module);
    expected.insert({stem + std::string{a_suffix}, stem + std::string{b_suffix}});
  }
  for (const auto& [name, entry] : file->entries()) {
    if (expected.contains(name)) continue;
    throw Unsupported{fmt::format("{} holds {}, which is not LoRA on a linear layer of this model's blocks",
                                  file->path().string(), name)};
  }
  if (adapted.empty()) throw InvalidData{file->path().string() + " holds no weights"};

  const std::set<std::string> names = short_names(adapted);
  adapter.targets.assign(names.begin(), names.end());
  // A short name such as q_proj matches in every layer, so an adapter of only some layers needs full names.
  const auto matched =
      std::ranges::count_if(modules, [&](const std::string& module) { return adapter.adapts(module); });
  if (matched != std::ssize(adapted)) adapter.targets = adapted;
  return adapter;
}

AdapterSpec new_adapter(const LoraConfig& lora, const ModelShape& shape) {
  const std::vector<std::string> modules = adaptable_modules(shape);
  const std::set<std::string> names = short_names(modules);
  for (const std::string& target : lora.targets) {
    if (std::ranges::any_of(modules,
                            [&](const std::string& module) { return AdapterSpec::matches(target, module); }))
      continue;
    throw InvalidArgument{
        fmt::format("lora.targets has \"{}\", which is no linear layer of the model's blocks; those are {}",
                    target, fmt::join(names, ", "))};
  }
  const std::set<std::string> targets =
      lora.targets.empty() ? names : std::set(lora.targets.begin(), lora.targets.end());
  return {.rank = lora.rank,
          .alpha = lora.alpha.value_or(2 * static_cast<double>(lora.rank)),
          .targets = {targets.begin(), targets.end()}};
}

ParameterSource open_adapter_weights(const std::filesystem::path& folder, const ModelSpec& spec) {
  const auto file = adapter_file(folder);
  StoredTensors tensors;
  for (const auto& [name, entry] : file->entries()) tensors[name] = {file, name};
  return source_of(std::move(tensors), trained_part(model_layout(spec)), folder,
                   "this base model, with that adapter_config.json,");
}

ParameterSource merged_weights(ParameterSource base, const std::filesystem::path& folder,
                               const ModelShape& shape) {
  const AdapterSpec adapter = read_adapter(folder, shape);
  static_cast<void>(
      open_adapter_weights(folder, {.shape = shape, .adapter = adapter}));  // Checks every shape.
  return [base = std::move(base), term = LowRankTerm{adapter_file(folder), adapter}](
             const Parameter& parameter, std::size_t first, std::span<float> values) {
    base(parameter, first, values);
    if (parameter.kind == Parameter::Kind::Vector) return;
    for_each_band(parameter, first, values,
                  [&](const std::string& name, std::size_t within, std::span<float> part) {
                    term.add(name, parameter.cols, within, part);
                  });
  };
}

}  // namespace troupe::train
