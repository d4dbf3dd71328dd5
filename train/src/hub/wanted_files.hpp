#pragma once

// Which of a repository's files Troupe reads.

#include <array>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace troupe::train::hub {

inline constexpr const char* weight_index = "model.safetensors.index.json";

/// The configs, the tokenizer and the chat template. Each is downloaded if the repository has it.
inline constexpr auto text_files =
    std::to_array<const char*>({"config.json", "adapter_config.json", "generation_config.json",
                                "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json",
                                "added_tokens.json", "chat_template.jinja", "vocab.json", "merges.txt"});

/// The files that hold weights, or list those that do.
inline constexpr auto weight_entry_files =
    std::to_array<const char*>({"model.safetensors", weight_index, "adapter_model.safetensors"});

/// Those of `weight_entry_files` to read, given which files there are. One counts only beside its config, so
/// the result is empty unless there is a model or an adapter.
[[nodiscard]] std::vector<std::string> choose_weights(const std::function<bool(const std::string&)>& has);

/// The files that an index lists. Throws InvalidData unless each is a safetensors file beside it.
[[nodiscard]] std::vector<std::string> shards_in(const std::filesystem::path& index);

}  // namespace troupe::train::hub
