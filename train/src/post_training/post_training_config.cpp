#include "post_training/post_training_config.hpp"

namespace troupe::train {

void read_shared_sections(const GivenKeys& settings, const std::filesystem::path& file,
                          std::string_view command, const std::vector<std::string>& own_keys,
                          Config& config) {
  constexpr auto training_only = std::to_array<std::string_view>(
      {"data.text_column", "data.token_type", "data.packing", "run.tensor_split"});
  std::vector<std::string> known = config_key_names();
  known.insert(known.end(), own_keys.begin(), own_keys.end());
  config.run.output = std::filesystem::absolute(file).parent_path() / "runs" / file.stem();
  if (settings.has("run.steps")) config.run.epochs.reset();
  for (const auto& [name, setting] : settings.all()) {
    if (std::ranges::count(training_only, name) != 0)
      throw InvalidArgument{
          fmt::format("{}: {} has no meaning for troupe {}", setting.origin, name, command)};
    if (std::ranges::count(own_keys, name) == 0 && !set_config_key(config, name, setting))
      setting.refuse_key(known);
  }
  if (config.optimizer.schedule == Schedule::Constant && !settings.has("optimizer.final_learning_rate"))
    config.optimizer.final_learning_rate.reset();
  if (config.data.system_prompt && !config.data.chat_format) config.data.chat_format = ChatFormat::Auto;
  settings.require("model.from");
  require_one_model(settings, config.model.shape);
  settle_lora(settings, config);
  settings.require("data.train");
}

}  // namespace troupe::train
