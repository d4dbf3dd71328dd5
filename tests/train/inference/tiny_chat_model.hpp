#pragma once

#include <cstdint>
#include <filesystem>

namespace troupe::testing {

inline constexpr std::int32_t turn_start_token = 256;
inline constexpr std::int32_t turn_end_token = 257;

/// Saves a Llama with random weights, a token for each byte, and ChatML's template. Returns `folder`.
std::filesystem::path save_tiny_chat_model(const std::filesystem::path& folder, std::size_t context = 96);

/// Saves a LoRA adapter with random weights for the model in `base`. Returns `folder`.
std::filesystem::path save_tiny_adapter(const std::filesystem::path& folder,
                                        const std::filesystem::path& base, std::size_t rank,
                                        const char* target);

}  // namespace troupe::testing
