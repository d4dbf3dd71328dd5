#pragma once

#include <troupe/train/grpo.hpp>

namespace troupe::train::grpo {

/// Runs `grpo.reward_command` once. It gets a line of JSON for each input, and prints a line for each. Throws
/// with the fault alone, for the caller to name the reward.
[[nodiscard]] std::vector<double> run_reward_command(const Config& config,
                                                     std::span<const RewardInput> inputs);

/// The rewards in what the command has printed, one for each line that is not blank. Throws InvalidData.
[[nodiscard]] std::vector<double> parse_reward_output(const std::string& output);

}  // namespace troupe::train::grpo
