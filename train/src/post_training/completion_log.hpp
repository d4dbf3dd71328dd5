#pragma once

#include <troupe/train/grpo.hpp>

namespace troupe::train::grpo {

/// Replaces completions/step-N.jsonl in the run's folder. The spans have an entry for each completion.
void log_completions(const std::filesystem::path& run_folder, std::uint64_t step,
                     std::span<const RewardInput> inputs, std::span<const Completion> completions,
                     std::span<const double> rewards, std::span<const double> advantages);

[[nodiscard]] bool is_completion_log(const std::filesystem::path& run_folder,
                                     const std::filesystem::path& file);

}  // namespace troupe::train::grpo
