#include "rlhf/rlhf_config.hpp"

#include "config/config_file.hpp"
#include "config/config_rules.hpp"
#include "config/requirements.hpp"
#include "files/paths.hpp"

#include <algorithm>
#include <cmath>

namespace troupe::train::rlhf {
namespace {

constexpr auto rlhf_sections =
    std::to_array<std::string_view>({"model", "data", "optimizer", "run", "sft", "reward", "ppo"});
constexpr auto phase_sections = std::to_array<std::string_view>({"sft", "reward", "ppo"});
constexpr auto phase_titles =
    std::to_array<std::string_view>({"supervised fine-tuning", "reward model", "PPO"});

/// Keys of a training config that mean nothing here.
constexpr auto training_only_keys =
    std::to_array<std::string_view>({"data.text_column", "data.token_type", "run.tensor_split", "lora.rank",
                                     "lora.alpha", "lora.targets", "lora.from"});

void set_split(Config& config, const Setting& setting) {
  const toml::array* shares = setting.list();
  if (shares == nullptr || shares->size() != config.split.size() ||
      !std::ranges::all_of(*shares, &toml::node::is_number)) {
    setting.refuse("three numbers, such as [2, 4, 4]");
  }
  std::ranges::transform(*shares, config.split.begin(),
                         [](const toml::node& share) { return share.value_or(-1.0); });
}

struct OwnKey {
  std::string_view name;
  void (*set)(Config&, const Setting&);
};

// clang-format off
constexpr auto own_keys = std::to_array<OwnKey>({
    {"data.split",               set_split},
    {"reward.from",              [](Config& c, const Setting& s) { c.reward_from = s.model(); }},
    {"reward.centering",         [](Config& c, const Setting& s) { c.reward_centering = s.number(); }},
    {"ppo.kl_weight",            [](Config& c, const Setting& s) { c.ppo.kl_weight = s.number(); }},
    {"ppo.score_clip",           [](Config& c, const Setting& s) { c.ppo.score_clip = s.number(); }},
    {"ppo.gamma",                [](Config& c, const Setting& s) { c.ppo.gamma = s.number(); }},
    {"ppo.lambda",               [](Config& c, const Setting& s) { c.ppo.lambda = s.number(); }},
    {"ppo.policy_clip",          [](Config& c, const Setting& s) { c.ppo.policy_clip = s.number(); }},
    {"ppo.value_clip",           [](Config& c, const Setting& s) { c.ppo.value_clip = s.number(); }},
    {"ppo.passes",               [](Config& c, const Setting& s) { c.ppo.passes = s.count(); }},
    {"ppo.whiten_advantages",    [](Config& c, const Setting& s) { c.ppo.whiten_advantages = s.flag(); }},
    {"ppo.max_answer_tokens",    [](Config& c, const Setting& s) { c.ppo.max_answer_tokens = s.count(); }},
    {"ppo.critic_learning_rate", [](Config& c, const Setting& s) { c.ppo.critic_learning_rate = s.number(); }},
});
// clang-format on

/// Each key of a phase's section, such as "ppo.batch", with the key that it replaces, such as "run.batch".
std::map<std::string, std::string> phase_keys(Phase phase, const std::vector<std::string>& shared) {
  std::map<std::string, std::string> keys;
  for (const std::string& key : shared) {
    if (key == "run.output" || (!key.starts_with("run.") && !key.starts_with("optimizer."))) continue;
    keys[std::string{phase_sections.at(index_of(phase))} + key.substr(key.find('.'))] = key;
  }
  return keys;
}

void refuse_unknown_keys(const GivenKeys& settings, const std::vector<std::string>& shared) {
  std::vector<std::string> known = shared;
  for (const OwnKey& key : own_keys) known.emplace_back(key.name);
  for (const Phase phase : all_phases) {
    for (const auto& [key, replaced] : phase_keys(phase, shared)) known.push_back(key);
  }
  for (const auto& [key, setting] : settings.all()) {
    if (std::ranges::count(training_only_keys, key) != 0) {
      throw InvalidArgument{fmt::format("{}: {} is for troupe train alone", setting.origin, key)};
    }
    if (std::ranges::count(known, key) == 0) setting.refuse_key(known);
  }
}

train::Config read_phase(const GivenKeys& settings, Phase phase, const std::vector<std::string>& shared) {
  train::Config config{.data = Config{}.data};
  if (phase == Phase::Ppo) config.optimizer.learning_rate = 1e-5;
  const std::string section{phase_sections.at(index_of(phase))};
  // A phase's own length or warm-up replaces the shared one, however each is counted.
  const bool own_length = settings.has(section + ".steps") || settings.has(section + ".epochs");
  const bool own_warmup = settings.has(section + ".warmup_steps") || settings.has(section + ".warmup_share");
  const auto take = [&](const std::string& given, const std::string& key) {
    if (settings.has(given)) static_cast<void>(set_config_key(config, key, settings.all().at(given)));
  };
  for (const std::string& key : shared) {
    const bool replaced = key.starts_with("optimizer.warmup_")
                              ? own_warmup
                              : own_length && (key == "run.steps" || key == "run.epochs");
    if (!replaced) take(key, key);
  }
  for (const auto& [key, replaced] : phase_keys(phase, shared)) take(key, replaced);
  if (!own_length && !settings.has("run.steps") && !settings.has("run.epochs")) config.run.epochs = 1;
  return config;
}

void check_ppo(const PpoConfig& ppo) {
  for (const auto& [key, value] : {std::pair{"ppo.kl_weight", ppo.kl_weight},
                                   {"ppo.critic_learning_rate", ppo.critic_learning_rate.value_or(0)}}) {
    require_that(std::isfinite(value) && value >= 0, key, value, "finite, and at least 0");
  }
  for (const auto& [key, value] : {std::pair{"ppo.gamma", ppo.gamma}, {"ppo.lambda", ppo.lambda}}) {
    require_that(value >= 0 && value <= 1, key, value, "from 0 to 1");
  }
  for (const auto& [key, value] : {std::pair{"ppo.score_clip", ppo.score_clip},
                                   {"ppo.policy_clip", ppo.policy_clip},
                                   {"ppo.value_clip", ppo.value_clip}}) {
    require_that(value > 0, key, value, "above 0; inf turns clipping off");
  }
  require_that(ppo.passes >= 1 && ppo.passes <= 1000, "ppo.passes", static_cast<double>(ppo.passes),
               "from 1 to 1000");
  require_that(ppo.max_answer_tokens != 0, "ppo.max_answer_tokens", 0, "at least 1");
}

}  // namespace

std::string title_of(Phase phase) {
  return fmt::format("Step {} ({})", index_of(phase) + 1, phase_titles.at(index_of(phase)));
}

std::filesystem::path folder_of(const Config& config, Phase phase) {
  return normal_path(config.output) /
         fmt::format("{}-{}", index_of(phase) + 1, phase_sections.at(index_of(phase)));
}

std::filesystem::path log_of(const Config& config, Phase phase) {
  return folder_of(config, phase) / "log.txt";
}

train::Config training_config(const Config& config, Phase phase) {
  train::Config training{config.model, config.data, config.of(phase).optimizer, config.of(phase).run};
  training.run.output = folder_of(config, phase);
  return training;
}

void check_settings(const Config& config) {
  if (config.output.empty()) throw InvalidArgument{"run.output names no folder"};
  if (!config.data.chat_format) throw InvalidArgument{"data.chat_format is missing"};
  for (const double share : config.split) {
    require_that(share >= 0 && share <= 1e15, "one of data.split", share, "from 0 to 1e15");
  }
  if (std::ranges::max(config.split) == 0) throw InvalidArgument{"data.split is all zeros"};
  for (const Phase phase : all_phases) {
    try {
      // Each phase holds the sequence length to its own model's context.
      check_config(training_config(config, phase), {.context = INT32_MAX});
    } catch (const InvalidArgument& error) {
      throw InvalidArgument{
          fmt::format("in the settings for [{}], {}", phase_sections.at(index_of(phase)), error.what())};
    }
  }
  require_that(std::isfinite(config.reward_centering) && config.reward_centering >= 0, "reward.centering",
               config.reward_centering, "finite, and at least 0");
  check_ppo(config.ppo);
}

Config read_config(const std::filesystem::path& file, const std::vector<std::string>& overrides) {
  const GivenKeys settings{file, rlhf_sections, overrides};
  std::vector<std::string> shared = config_key_names();
  std::erase_if(shared,
                [](const std::string& key) { return std::ranges::count(training_only_keys, key) != 0; });
  refuse_unknown_keys(settings, shared);

  Config config;
  for (const Phase phase : all_phases) {
    const train::Config training = read_phase(settings, phase, shared);
    config.phases.at(index_of(phase)) = {training.optimizer, training.run};
    config.model = training.model;
    config.data = training.data;
    config.output = training.run.output;
  }
  if (config.output.empty())
    config.output = std::filesystem::absolute(file).parent_path() / "runs" / file.stem();
  for (const OwnKey& key : own_keys) {
    if (const std::string name{key.name}; settings.has(name)) key.set(config, settings.all().at(name));
  }
  require_one_model(settings, config.model.shape);
  settings.require("data.train");
  check_settings(config);
  return config;
}

}  // namespace troupe::train::rlhf
