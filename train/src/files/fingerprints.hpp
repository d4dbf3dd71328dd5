#pragma once

// SHA-256 digests in hexadecimal, by which a resumed run knows that its inputs are the same.

#include "files/model_source.hpp"

#include <map>
#include <string>
#include <vector>

namespace troupe::train {

/// Of their bytes, one file after another.
[[nodiscard]] std::string fingerprint_of_files(const std::vector<std::string>& files);
[[nodiscard]] std::string fingerprint_of_texts(const std::map<std::string, std::string>& texts);
/// Tells a model's weights from those of another, by the first numbers of each tensor.
[[nodiscard]] std::string fingerprint_of_weights(const ModelSource& source, const ModelShape& shape);

}  // namespace troupe::train
