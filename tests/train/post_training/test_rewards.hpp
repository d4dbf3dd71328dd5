#pragma once

// Reward functions that the test program has registered.

#include <troupe/train/grpo.hpp>

namespace troupe::testing {

using RewardInputs = std::vector<train::grpo::RewardInput>;

/// How many of a completion's bytes are ASCII. A model with random weights can learn to raise that.
std::vector<double> count_ascii(const RewardInputs& inputs);
/// The first input's prompt says how: "throw", "crash", "hang" or "nan". Otherwise it gives no number.
std::vector<double> misbehave(const RewardInputs& inputs);

}  // namespace troupe::testing
