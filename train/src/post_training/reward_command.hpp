#pragma once

#include <troupe/train/grpo.hpp>

namespace troupe::train::grpo {

/// Runs `grpo.reward_command` once. It gets a line of JSON for each input, and prints a line for each. Throws
/// with the fault alone, for the caller to name the reward.
[[nodiscard]] std::vector<double> run_reward_command(const Config& config,
                                                     std::span<const RewardInput> inputs);

}  // namespace troupe::train::grpo
