#pragma once

#include <troupe/train/generate.hpp>

#include "files/model_source.hpp"
#include "generation/predictor.hpp"

namespace troupe::train {

/// A Generator's model: its files, and its weights wherever they were put.
struct Generator::Loaded {
  /// Reads and checks all but the weights.
  Loaded(const std::filesystem::path& folder, const GeneratorOptions& options);
  Loaded(const Loaded&) = delete;
  Loaded& operator=(const Loaded&) = delete;
  virtual ~Loaded() = default;

  [[nodiscard]] virtual Predictor& predictor() = 0;

  ModelSource source;
  ModelFiles files;
  std::optional<Tokenizer> tokenizer;
  std::size_t most_prompts;
  std::vector<std::size_t> weight_bytes;  ///< For each entry of the split.
  std::string device_name;
};

}  // namespace troupe::train
