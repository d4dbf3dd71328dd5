#pragma once

// Parameters as the tensors of Hugging Face's safetensors files.

#include <troupe/train/config.hpp>
#include <troupe/train/parameters.hpp>

#include "files/safetensors.hpp"

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>

namespace troupe::train {

struct StoredTensor {
  std::shared_ptr<const SafetensorsFile> file;
  std::string name;  ///< In that file.
};

using StoredTensors = std::map<std::string, StoredTensor>;

/// Calls `visit(name, first element within it, values)` for each band that `values` overlaps. A parameter
/// without bands counts as one band.
void for_each_band(const Parameter& parameter, std::size_t first, std::span<float> values,
                   const std::function<void(const std::string&, std::size_t, std::span<float>)>& visit);

/// Throws InvalidData, naming the tensor, if one of `layout` is missing or of another shape than the file
/// `config` calls for, or if there is one that the layout does not use.
[[nodiscard]] ParameterSource source_of(StoredTensors tensors, const Layout& layout,
                                        const std::filesystem::path& folder, std::string_view config);

/// A model folder's weights, in one file or several. Throws as `source_of` does.
[[nodiscard]] ParameterSource open_weights(const std::filesystem::path& folder, const Layout& layout);

/// Writes one file, one tensor at a time.
void write_weights(const std::filesystem::path& path, const Layout& layout, const ParameterSource& weights,
                   Precision precision);

}  // namespace troupe::train
