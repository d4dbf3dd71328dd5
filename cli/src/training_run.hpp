#pragma once

#include <troupe/actors/runtime.hpp>
#include <troupe/train/train.hpp>

#include <functional>

namespace troupe::cli {

/// Joins the cluster at TROUPE_ADDRESS if that is set, and otherwise embeds one for so many workers.
[[nodiscard]] StartOptions cluster_for_training(std::size_t workers);

using TrainingWork = std::function<std::filesystem::path(const Context&, const train::RunOptions&)>;

/// What `troupe train`, `dpo` and `grpo` share: the cluster, the progress bar, stopping on a signal, and
/// printing the model's folder. The bar shows `metric`. Returns the exit status.
int run_training(const Registry& code, const train::RunConfig& run, train::RunOptions options,
                 const char* metric, const TrainingWork& work);

}  // namespace troupe::cli
