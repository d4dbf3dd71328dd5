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

  /// Sets `plan`, with the smallest cache unless the options give its size.
  const EnginePlan& make_plan(const GeneratorOptions& options, DeviceChoice device);
  /// Grows the cache for these, so that a Generator holds no more memory than its calls have needed.
  void make_room(std::span<const GenerationRequest> requests);
  /// To the size that `plan` now gives.
  virtual void resize_cache() = 0;
  [[nodiscard]] virtual Batcher& batcher() = 0;

  InferenceModel model;
  EnginePlan plan;
  std::vector<std::size_t> weight_bytes;  ///< For each entry of the split.
  std::vector<std::size_t> cache_bytes_per_token;
  std::string device_name;
};

}  // namespace troupe::train
