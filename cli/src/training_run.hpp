#pragma once

#include <troupe/train/train.hpp>

#include <functional>

namespace troupe::cli {

using TrainingWork = std::function<std::filesystem::path(const Context&, const train::RunOptions&)>;

/// What `troupe train`, `dpo` and `grpo` share: the cluster, the progress bar, stopping on a signal, and
/// printing the model's folder. The bar shows `metric`. Returns the exit status.
int run_training(const Registry& code, const train::RunConfig& run, train::RunOptions options,
                 const char* metric, const TrainingWork& work);

}  // namespace troupe::cli
