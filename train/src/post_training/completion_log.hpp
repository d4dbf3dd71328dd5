#pragma once

#include <troupe/train/grpo.hpp>

namespace troupe::train::grpo {

/// Replaces completions/step-N.jsonl in the run's folder. The spans have an entry for each completion.
void log_completions(const std::filesystem::path& run_folder, std::uint64_t step,
                     std::span<const RewardInput> inputs, std::span<const Completion> completions,
                     std::span<const double> rewards, std::span<const double> advantages);

}  // namespace troupe::train::grpo
