// Reads a config's keys and checks their types. Whether the values make sense is check_config's job.

#include "config/config_file.hpp"

#include <troupe/train/model_tools.hpp>
#include <troupe/train/tensor_split.hpp>

#include "config/config_rules.hpp"
#include "models/family.hpp"

#include <algorithm>
#include <array>

namespace troupe::train {
namespace {

Precision precision_of(const Setting& setting) { return setting.choice<Precision>({"fp32", "bf16"}); }

void set_architecture(Config& config, const Setting& setting) {
  const Family* family = find_family(setting.text_or_empty());
  if (family == nullptr) setting.refuse(family_names());
  set_family(config.model.shape, *family);
}

/// Any of its keys turns LoRA on.
LoraConfig& lora_of(Config& config) { return config.lora ? *config.lora : config.lora.emplace(); }

void set_lora_targets(Config& config, const Setting& setting) {
  constexpr std::string_view wanted = R"(a list of names, such as ["q_proj", "v_proj"], or "all-linear")";
  std::vector<std::string>& targets = lora_of(config).targets;
  if (setting.list() == nullptr) {
    if (setting.node != nullptr && !setting.node->is_string()) setting.refuse(wanted);
    if (setting.text() != "all-linear") targets = {setting.text()};
    return;
  }
  if (setting.list()->empty()) setting.refuse(wanted);
  for (const toml::node& entry : *setting.list()) {
    if (!entry.is_string()) setting.refuse(wanted);
    targets.push_back(entry.ref<std::string>());
  }
}

void set_betas(Config& config, const Setting& setting) {
  const toml::array* pair = setting.list();
  if (pair == nullptr || pair->size() != 2 || !(*pair)[0].is_number() || !(*pair)[1].is_number()) {
    setting.refuse("two numbers, such as [0.9, 0.95]");
  }
  config.optimizer.beta1 = (*pair)[0].value_or(-1.0);
  config.optimizer.beta2 = (*pair)[1].value_or(-1.0);
}

void set_tensor_split(Config& config, const Setting& setting) {
  std::vector<double>& proportions = config.run.tensor_split;
  if (setting.list() == nullptr) {
    const bool lone_number = setting.node != nullptr && setting.node->is_number();
    proportions =
        lone_number ? std::vector{setting.number()} : parse_tensor_split(setting.any_text(), setting.key);
  } else {
    constexpr std::string_view wanted = R"(proportions, such as [3, 1] or "3,1")";
    if (setting.list()->empty()) setting.refuse(wanted);
    for (const toml::node& entry : *setting.list()) {
      if (!entry.is_number()) setting.refuse(wanted);
      proportions.push_back(entry.value_or(-1.0));
    }
  }
  check_tensor_split(proportions, setting.key);
}

// clang-format off
constexpr auto config_keys = std::to_array<ConfigKey>({
    {"model.from",                    [](Config& c, const Setting& s) { c.model.from = s.model(); }},
    {"model.architecture",            set_architecture},
    {"model.layers",                  [](Config& c, const Setting& s) { c.model.shape.layers = s.count(); }},
    {"model.heads",                   [](Config& c, const Setting& s) { c.model.shape.heads = s.count(); }},
    {"model.width",                   [](Config& c, const Setting& s) { c.model.shape.width = s.count(); }},
    {"model.context",                 [](Config& c, const Setting& s) { c.model.shape.context = s.count(); }},
    {"model.vocabulary",              [](Config& c, const Setting& s) { c.model.shape.vocabulary = s.count(); }},
    {"model.inner_width",             [](Config& c, const Setting& s) { c.model.shape.inner_width = s.count(); }},
    {"model.kv_heads",                [](Config& c, const Setting& s) { c.model.shape.kv_heads = s.count(); }},
    {"model.tied_head",               [](Config& c, const Setting& s) { c.model.shape.tied_head = s.flag(); }},
    {"model.rope_theta",              [](Config& c, const Setting& s) { c.model.shape.rotary.base = s.number(); }},
    {"model.sliding_window",          [](Config& c, const Setting& s) { c.model.shape.sliding_window = s.count(); }},
    {"lora.rank",                     [](Config& c, const Setting& s) { lora_of(c).rank = s.count(); }},
    {"lora.alpha",                    [](Config& c, const Setting& s) { lora_of(c).alpha = s.number(); }},
    {"lora.targets",                  set_lora_targets},
    {"lora.from",                     [](Config& c, const Setting& s) { lora_of(c).from = s.model(); }},
    {"optimizer.learning_rate",       [](Config& c, const Setting& s) { c.optimizer.learning_rate = s.number(); }},
    {"optimizer.betas",               set_betas},
    {"optimizer.epsilon",             [](Config& c, const Setting& s) { c.optimizer.epsilon = s.number(); }},
    {"optimizer.weight_decay",        [](Config& c, const Setting& s) { c.optimizer.weight_decay = s.number(); }},
    {"optimizer.clip_norm",           [](Config& c, const Setting& s) { c.optimizer.clip_norm = s.number(); }},
    {"optimizer.schedule",            [](Config& c, const Setting& s) {
                                        c.optimizer.schedule = s.choice<Schedule>({"cosine", "constant", "linear"}); }},
    {"optimizer.warmup_steps",        [](Config& c, const Setting& s) { c.optimizer.warmup_steps = s.count(); }},
    {"optimizer.final_learning_rate", [](Config& c, const Setting& s) {
                                        c.optimizer.final_learning_rate = s.number(); }},
    {"optimizer.warmup_share",        [](Config& c, const Setting& s) { c.optimizer.warmup_share = s.number(); }},
    {"optimizer.state",               [](Config& c, const Setting& s) { c.optimizer.state = precision_of(s); }},
    {"run.steps",                     [](Config& c, const Setting& s) { c.run.steps = s.count(); }},
    {"run.batch",                     [](Config& c, const Setting& s) { c.run.batch = s.count(); }},
    {"run.micro_batch",               [](Config& c, const Setting& s) { c.run.micro_batch = s.count(); }},
    {"run.workers",                   [](Config& c, const Setting& s) { c.run.workers = s.count(); }},
    {"run.zero_stage",                [](Config& c, const Setting& s) { c.run.zero_stage = s.count(); }},
    {"run.precision",                 [](Config& c, const Setting& s) { c.run.precision = precision_of(s); }},
    {"run.device",                    [](Config& c, const Setting& s) {
                                        c.run.device = s.choice<DeviceChoice>({"cpu", "cuda", "auto"}); }},
    {"run.seed",                      [](Config& c, const Setting& s) { c.run.seed = s.count(); }},
    {"run.output",                    [](Config& c, const Setting& s) { c.run.output = s.path(); }},
    {"run.checkpoint_every",          [](Config& c, const Setting& s) { c.run.checkpoint_every = s.count(); }},
    {"run.keep_checkpoints",          [](Config& c, const Setting& s) { c.run.keep_checkpoints = s.count(); }},
    {"run.epochs",                    [](Config& c, const Setting& s) { c.run.epochs = s.number(); }},
    {"run.max_restarts",              [](Config& c, const Setting& s) { c.run.max_restarts = s.count(); }},
    {"run.recompute",                 [](Config& c, const Setting& s) { c.run.recompute = s.flag(); }},
    {"run.tensor_split",              set_tensor_split},
    {"run.offload",                   [](Config& c, const Setting& s) { c.run.offload = s.flag(); }},
    {"run.tensor_parallel",           [](Config& c, const Setting& s) { c.run.tensor_parallel = s.count(); }},
    {"run.validate_every",            [](Config& c, const Setting& s) { c.run.validate_every = s.count(); }},
    {"run.keep_best",                 [](Config& c, const Setting& s) { c.run.keep_best = s.flag(); }},
    {"run.reduce_precision",          [](Config& c, const Setting& s) { c.run.reduce_precision = precision_of(s); }},
    {"run.export_precision",          [](Config& c, const Setting& s) { c.run.export_precision = precision_of(s); }},
});
// clang-format on

constexpr auto config_sections =
    std::to_array<std::string_view>({"model", "lora", "data", "optimizer", "run"});

}  // namespace

std::vector<std::string> config_key_names() {
  std::vector<std::string> names;
  for (const std::span<const ConfigKey> keys : {std::span<const ConfigKey>{config_keys}, data_keys()}) {
    for (const ConfigKey& key : keys) names.emplace_back(key.name);
  }
  return names;
}

bool set_config_key(Config& config, std::string_view name, const Setting& setting) {
  const std::span<const ConfigKey> keys = name.starts_with("data.") ? data_keys() : config_keys;
  const auto key = std::ranges::find(keys, name, &ConfigKey::name);
  if (key != keys.end()) key->set(config, setting);
  return key != keys.end();
}

void require_one_model(const GivenKeys& settings, const ModelShape& shape) {
  if (settings.has("model.from")) {
    for (const ConfigKey& key : config_keys) {
      const std::string name{key.name};
      if (name.starts_with("model.") && name != "model.from" && settings.has(name)) {
        throw InvalidArgument{name + " cannot be given with model.from, whose config.json already sets it"};
      }
    }
    return;
  }
  for (const std::string name : {"layers", "heads", "width", "context", "vocabulary"}) {
    settings.require("model." + name, "; give it, or model.from");
  }
  for (const std::string key : {"model.kv_heads", "model.tied_head", "model.rope_theta"}) {
    if (settings.has(key) && !shape.is_llama())
      throw InvalidArgument{key + R"( needs model.architecture = "llama")"};
  }
}

void settle_lora(const GivenKeys& settings, Config& config) {
  if (settings.has_section("lora")) lora_of(config);
  for (const std::string key : {"lora.rank", "lora.alpha", "lora.targets"}) {
    if (settings.has(key) && settings.has("lora.from"))
      throw InvalidArgument{key +
                            " cannot be given with lora.from, whose adapter_config.json already sets it"};
  }
}

Config read_config(const std::filesystem::path& file, const std::vector<std::string>& overrides) {
  const GivenKeys settings{file, config_sections, overrides};
  Config config;
  config.run.output = std::filesystem::absolute(file).parent_path() / "runs" / file.stem();
  for (const auto& [name, setting] : settings.all()) {
    if (!set_config_key(config, name, setting)) setting.refuse_key(config_key_names());
  }

  require_one_model(settings, config.model.shape);
  settle_lora(settings, config);
  settings.require("data.train");
  if (!settings.has("run.epochs")) settings.require("run.steps", "; give it, or run.epochs");
  if (settings.has("run.workers")) require_workers_of_split(config.run);
  config.run.workers = count_workers(config.run);
  return config;
}

void set_data_keys(DataConfig& data, const std::vector<std::string>& assignments) {
  Config config{.data = data};
  const GivenKeys settings{assignments};
  for (const auto& [name, setting] : settings.all()) {
    if (!name.starts_with("data."))
      throw InvalidArgument{"--set has " + name.substr(0, 200) +
                            ", but only the keys of [data] can be set here"};
    if (!set_config_key(config, name, setting)) setting.refuse_key(config_key_names());
  }
  data = config.data;
}

}  // namespace troupe::train
