#pragma once

#include <troupe/train/train.hpp>

#include "files/model_source.hpp"

namespace troupe::train {

/// The model that a config's `[model]` and `[lora]` describe.
struct StartingModel {
  ModelFiles files;  ///< With LoRA, they include the adapter's config.
  ModelSource source;
  std::string lora_from;

  /// Downloads what is missing, and checks the config against the model.
  [[nodiscard]] static StartingModel find(const Config& config, const RunOptions& options);

  /// Reads the heads of the weights' files, so that a bad one is reported once, before any rank starts.
  void check_weights() const;
  /// Throws InvalidArgument unless the checkpoint at `path` is of a model of this shape, with this adapter.
  void require_same_as(const RunRecord& saved, const std::string& path) const;
  /// Tells the base model's weights from those of another, by the first numbers of each tensor.
  [[nodiscard]] std::string base_fingerprint() const;
};

}  // namespace troupe::train
