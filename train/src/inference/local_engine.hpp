#pragma once

#include "inference/batcher.hpp"
#include "inference/engine_plan.hpp"
#include "inference/model_runner.hpp"
#include "inference/resident_parameters.hpp"
#include "inference/stacked_adapters.hpp"

namespace troupe::train::detail {

/// A whole engine on one device of this process.
class LocalEngine {
 public:
  /// Loads the weights. `rules` saves reading the tokenizer again.
  explicit LocalEngine(const EnginePlan& plan, const std::optional<RequestRules>& rules = std::nullopt);

  [[nodiscard]] Batcher& batcher() { return batcher_; }
  [[nodiscard]] ResidentParameters& parameters() { return parameters_; }
  [[nodiscard]] std::size_t page_bytes() const { return runner_.page_bytes(); }
  [[nodiscard]] const compute::Device& device() const { return *device_; }

  /// Replaces the cache by an empty one of the size that `plan` gives. It has no requests.
  void resize_cache(const EnginePlan& plan);

 private:
  LocalEngine(const EnginePlan& plan, const ModelFiles& files, const std::optional<RequestRules>& rules);

  void load(const EnginePlan& plan);

  std::optional<StackedAdapters> adapters_;
  std::unique_ptr<compute::Device> device_;
  LanguageModel model_;
  Arena arena_;
  ResidentParameters parameters_;
  ModelRunner runner_;
  Batcher batcher_;
};

}  // namespace troupe::train::detail
