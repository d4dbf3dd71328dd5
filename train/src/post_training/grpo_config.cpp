#include "post_training/grpo_config.hpp"

#include "config/config_rules.hpp"
#include "config/requirements.hpp"
#include "post_training/post_training_config.hpp"

namespace troupe::train::grpo {
namespace {

constexpr std::size_t most_completions_in_step = 65'536;

std::vector<std::string> list_of_texts(const Setting& setting, std::string_view wanted) {
  std::vector<std::string> texts;
  for (const toml::node& entry : *setting.list()) {
    if (!entry.is_string()) setting.refuse(wanted);
    texts.push_back(entry.ref<std::string>());
  }
  return texts;
}

void set_reward(Config& config, const Setting& setting) {
  config.reward = setting.list() != nullptr ? list_of_texts(setting, "a name or a list of names")
                                            : std::vector{setting.text()};
}

void set_reward_command(Config& config, const Setting& setting) {
  constexpr std::string_view wanted = R"(a list of words, such as ["python3", "reward.py"])";
  if (setting.list() == nullptr) setting.refuse(wanted);
  config.reward_command = list_of_texts(setting, wanted);
  config.reward_command_folder = setting.folder;
}

// clang-format off
constexpr auto grpo_keys = std::to_array<OwnConfigKey<Config>>({
    {"grpo.reward",                set_reward},
    {"grpo.reward_command",        set_reward_command},
    {"grpo.reward_model",          [](Config& c, const Setting& s) { c.reward_model = s.model(); }},
    {"grpo.reward_timeout",        [](Config& c, const Setting& s) { c.reward_timeout = std::chrono::duration<double>{s.number()}; }},
    {"grpo.generations",           [](Config& c, const Setting& s) { c.generations = s.count(); }},
    {"grpo.max_completion_tokens", [](Config& c, const Setting& s) { c.max_completion_tokens = s.count(); }},
    {"grpo.temperature",           [](Config& c, const Setting& s) { c.temperature = s.number(); }},
    {"grpo.top_k",                 [](Config& c, const Setting& s) { c.top_k = s.count(); }},
    {"grpo.top_p",                 [](Config& c, const Setting& s) { c.top_p = s.number(); }},
    {"grpo.loss",                  [](Config& c, const Setting& s) { c.loss = s.choice<Loss>({"dapo", "grpo", "dr_grpo"}); }},
    {"grpo.scale_rewards",         [](Config& c, const Setting& s) { c.scale_rewards = s.choice<RewardScaling>({"group", "batch", "none"}); }},
    {"grpo.beta",                  [](Config& c, const Setting& s) { c.beta = s.number(); }},
    {"grpo.epsilon",               [](Config& c, const Setting& s) { c.epsilon = s.number(); }},
    {"grpo.epsilon_high",          [](Config& c, const Setting& s) { c.epsilon_high = s.number(); }},
    {"grpo.iterations",            [](Config& c, const Setting& s) { c.iterations = s.count(); }},
    {"grpo.engines",               [](Config& c, const Setting& s) { c.engines = s.count(); }},
    {"grpo.engine_gpus",           [](Config& c, const Setting& s) { c.engine_gpus = s.choice<EngineGpus>({"shared", "own"}); }},
    {"grpo.max_staleness",         [](Config& c, const Setting& s) { c.max_staleness = s.count(); }},
    {"grpo.log_completions",       [](Config& c, const Setting& s) { c.log_completions = s.flag(); }},
});
// clang-format on

}  // namespace

void check_settings(const Config& config) {
  if (config.reward.empty() && config.reward_command.empty() && config.reward_model.empty())
    throw InvalidArgument{"there is no reward; set grpo.reward, grpo.reward_command or grpo.reward_model"};
  const double timeout = config.reward_timeout.count();
  require_that(timeout >= 0.001 && timeout <= 1e6, "grpo.reward_timeout", timeout,
               "from 0.001 to 1e6 seconds");
  require_within("grpo.generations", config.generations, 2, 1024);
  require_within("run.batch", config.training.run.batch, 1, most_completions_in_step / config.generations);
  require_within("grpo.max_completion_tokens", config.max_completion_tokens, 1, most_elements_a_side);
  require_that(config.temperature >= 0.01 && config.temperature <= 100, "grpo.temperature",
               config.temperature, "from 0.01 to 100");
  require_that(config.top_p > 0 && config.top_p <= 1, "grpo.top_p", config.top_p, "above 0, and at most 1");
  require_that(std::isfinite(config.beta) && config.beta >= 0, "grpo.beta", config.beta,
               "finite, and at least 0");
  for (const auto& [key, value] :
       {std::pair{"grpo.epsilon", config.epsilon}, {"grpo.epsilon_high", config.epsilon_high.value_or(1)}})
    require_that(value > 0, key, value, "above 0; inf turns clipping off");
  require_within("grpo.iterations", config.iterations, 1, 1000);
  require_within("grpo.engines", config.engines.value_or(1), 1, most_replicas);
  require_within("grpo.max_staleness", config.max_staleness, 0, 1);
  if (config.engine_gpus == EngineGpus::Own && config.training.run.device == DeviceChoice::Cpu)
    throw InvalidArgument{R"(grpo.engine_gpus is "own", but run.device is "cpu")"};
}

Config read_config(const std::filesystem::path& file, const std::vector<std::string>& overrides) {
  auto config = read_post_training_config<Config>(file, overrides, "grpo", grpo_keys);
  check_settings(config);
  return config;
}

}  // namespace troupe::train::grpo
