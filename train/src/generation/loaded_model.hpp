#pragma once

#include <troupe/train/generate.hpp>

#include "inference/batcher.hpp"
#include "inference/engine_plan.hpp"

namespace troupe::train {

/// A Generator's model: its files, and an engine wherever the weights were put.
struct Generator::Loaded {
  /// Checks the options.
  Loaded(InferenceModel found, const GeneratorOptions& options);
  Loaded(const Loaded&) = delete;
  Loaded& operator=(const Loaded&) = delete;
  virtual ~Loaded() = default;

  [[nodiscard]] EnginePlan plan_for(const GeneratorOptions& options, DeviceChoice device) const;
  [[nodiscard]] virtual Batcher& batcher() = 0;

  InferenceModel model;
  std::vector<std::size_t> weight_bytes;  ///< For each entry of the split.
  std::vector<std::size_t> cache_bytes_per_token;
  std::string device_name;
};

}  // namespace troupe::train
