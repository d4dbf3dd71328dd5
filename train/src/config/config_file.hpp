#pragma once

// The keys of a training config, for other configs that share them.

#include <troupe/train/config.hpp>

#include "config/config_keys.hpp"

#include <string>
#include <string_view>
#include <vector>

namespace troupe::train {

struct ConfigKey {
  std::string_view name;
  void (*set)(Config&, const Setting&);
};

/// Those of the `[data]` section.
[[nodiscard]] std::span<const ConfigKey> data_keys();

[[nodiscard]] std::vector<std::string> config_key_names();

/// Gives the key `name` the value of `setting`. Returns false if there is no such key.
[[nodiscard]] bool set_config_key(Config& config, std::string_view name, const Setting& setting);

/// Throws InvalidArgument unless the keys name a model folder or give a whole shape, and not both.
void require_one_model(const GivenKeys& settings, const ModelShape& shape);

/// Turns LoRA on for a bare `[lora]`. Throws InvalidArgument for keys that cannot go with `lora.from`.
void settle_lora(const GivenKeys& settings, Config& config);

}  // namespace troupe::train
