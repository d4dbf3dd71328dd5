#pragma once

#include "models/language_model.hpp"

#include <string>
#include <vector>

namespace troupe::train {

inline constexpr std::size_t most_stacked_rank = 1024;

/// Several LoRA adapters side by side, as one whose rank is the sum of theirs. A row of a pass chooses one by
/// scaling the columns of the others to 0, so requests for different adapters share a batch.
struct StackedAdapters {
  /// Reads PEFT folders, of which there is at least one. Throws LimitExceeded past `most_stacked_rank`.
  StackedAdapters(const std::vector<std::string>& folders, const ModelShape& shape);

  /// Of the model with the stacked adapter, given those of the model without.
  [[nodiscard]] ParameterSource weights(const ParameterSource& base) const;

  AdapterSpec spec;
  std::vector<std::vector<float>> scales;  ///< As `RunnerOptions::adapter_scales`.

 private:
  struct Part {
    std::string folder;
    ModelSpec model;
    std::size_t first_column = 0;
  };

  std::vector<Part> parts_;
};

}  // namespace troupe::train
