#pragma once

// A LoRA adapter in PEFT's format: adapter_config.json and adapter_model.safetensors.

#include "models/language_model.hpp"

#include <filesystem>
#include <string>

namespace troupe::train {

inline constexpr const char* adapter_config_file = "adapter_config.json";
inline constexpr const char* adapter_weights_file = "adapter_model.safetensors";

/// From the text of an adapter_config.json. A setting that Troupe lacks is refused by name. Its targets are
/// empty unless they are a plain list.
[[nodiscard]] AdapterSpec parse_adapter(const std::string& text, const std::string& file);
[[nodiscard]] std::string adapter_config_of(const AdapterSpec& adapter, const ModelShape& shape);

/// Throws NotFound for a folder without an adapter_config.json, with a hint at where a run has one.
[[noreturn]] void refuse_as_no_adapter(const std::filesystem::path& folder);

/// What a folder's adapter_config.json names as the base model. Empty if it names none.
[[nodiscard]] std::string base_model_of(const std::filesystem::path& folder);
/// The adapter in a folder, for a model of `shape`. Its targets are those that its weights have.
[[nodiscard]] AdapterSpec read_adapter(const std::filesystem::path& folder, const ModelShape& shape);
/// A new adapter. Throws InvalidArgument, naming it, for a target that the model lacks.
[[nodiscard]] AdapterSpec new_adapter(const LoraConfig& lora, const ModelShape& shape);

/// The trained parameters of `spec`, which has the folder's adapter. Throws InvalidData for one that is
/// missing or of another shape.
[[nodiscard]] ParameterSource open_adapter_weights(const std::filesystem::path& folder,
                                                   const ModelSpec& spec);

/// The weights of `base` with a folder's adapter added to them.
[[nodiscard]] ParameterSource merged_weights(ParameterSource base, const std::filesystem::path& folder,
                                             const ModelShape& shape);

}  // namespace troupe::train
