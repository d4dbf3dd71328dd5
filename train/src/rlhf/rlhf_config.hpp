#pragma once

#include <troupe/train/rlhf.hpp>

#include <array>
#include <string>
#include <string_view>

namespace troupe::train::rlhf {

inline constexpr std::array all_phases{Phase::Sft, Phase::Reward, Phase::Ppo};

[[nodiscard]] constexpr std::size_t index_of(Phase phase) { return static_cast<std::size_t>(phase) - 1; }

/// Such as "Step 2 (reward model)".
[[nodiscard]] std::string title_of(Phase phase);

/// A phase's settings as those of a training run in its own folder.
[[nodiscard]] train::Config training_config(const Config& config, Phase phase);

/// Throws InvalidArgument, naming the key and what would work, for a value that cannot be trained with.
void check_settings(const Config& config);

}  // namespace troupe::train::rlhf
