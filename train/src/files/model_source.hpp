#pragma once

#include <troupe/train/hub.hpp>

#include "files/hugging_face.hpp"

#include <string>

namespace troupe::train {

/// Where the files of a MODEL are. A PEFT adapter stands for its base model with the adapter merged in.
struct ModelSource {
  std::string folder;   ///< Absolute.
  std::string adapter;  ///< Likewise, or empty.

  /// `name` is a folder or a hub name, and so is `base`, which replaces the one that an adapter names. It
  /// downloads what is missing.
  [[nodiscard]] static ModelSource locate(const std::string& name, HubOptions hub = {},
                                          const std::string& base = "");

  [[nodiscard]] ModelFiles files() const;
  /// Throws as `open_weights` does.
  [[nodiscard]] ParameterSource weights() const;
};

}  // namespace troupe::train
