#pragma once

#include <troupe/train/config.hpp>

#include "files/json.hpp"

/// Hugging Face's config.json.
namespace troupe::train {

/// Keys that are left out have transformers' defaults. A feature that Troupe lacks is refused by name.
[[nodiscard]] ModelShape shape_in(const JsonField& config, const std::string& file);

/// A config that old and new versions of transformers read as `shape`.
[[nodiscard]] Json config_of(const ModelShape& shape);

}  // namespace troupe::train
