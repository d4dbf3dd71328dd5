#pragma once

#include "config/config_file.hpp"

namespace troupe::train {

/// Reads the sections that DPO and GRPO share with training into `config`, which has their defaults.
/// `own_keys` are those of the algorithm's own section, which it leaves alone.
void read_shared_sections(const GivenKeys& settings, const std::filesystem::path& file,
                          std::string_view command, const std::vector<std::string>& own_keys, Config& config);

template <class OwnConfig>
struct OwnConfigKey {
  std::string_view name;
  void (*set)(OwnConfig&, const Setting&);
};

/// `section` is also the name of the command.
template <class OwnConfig>
[[nodiscard]] OwnConfig read_post_training_config(const std::filesystem::path& file,
                                                  const std::vector<std::string>& overrides,
                                                  std::string_view section,
                                                  std::span<const OwnConfigKey<OwnConfig>> keys) {
  const std::array<std::string_view, 6> sections{"model", "lora", "data", "optimizer", "run", section};
  const GivenKeys settings{file, sections, overrides};
  std::vector<std::string> names(keys.size());
  std::ranges::transform(keys, names.begin(), &OwnConfigKey<OwnConfig>::name);
  OwnConfig config;
  read_shared_sections(settings, file, section, names, config.training);
  for (const auto& [name, set] : keys) {
    if (settings.has(std::string{name})) set(config, settings.all().at(std::string{name}));
  }
  return config;
}

}  // namespace troupe::train
