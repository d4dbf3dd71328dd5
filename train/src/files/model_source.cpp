#include "files/model_source.hpp"

#include <troupe/runtime/error.hpp>
#include <troupe/train/model_tools.hpp>

#include "files/adapter.hpp"
#include "files/paths.hpp"

#include <fmt/core.h>

namespace troupe::train {

ModelSource ModelSource::locate(const std::string& name, HubOptions hub, const std::string& base) {
  // A model that Troupe lacks is refused before its weights are downloaded.
  hub.before_weights = [](const std::filesystem::path& folder) {
    if (path_exists(folder / "config.json")) static_cast<void>(ModelFiles::read(folder));
  };
  if (name.empty()) throw InvalidArgument{"no model is named"};
  const std::filesystem::path found = full_path(find_model(name, hub));
  if (!path_exists(found / adapter_config_file)) {
    if (base.empty()) return {found};
    refuse_as_no_adapter(name);
  }
  const bool holds_base =
      path_exists(found / "model.safetensors") || path_exists(found / "model.safetensors.index.json");
  if (base.empty() && holds_base) return {found, found};

  const std::string base_name = base.empty() ? base_model_of(found) : base;
  if (base_name.empty() || (!is_hub_name(base_name) && !folder_exists(base_name))) {
    throw NotFound{fmt::format(
        "{} is an adapter, and there is no folder \"{}\" for its base model{}", name, base_name,
        base.empty() ? "; name its new place as base_model_name_or_path in adapter_config.json" : "")};
  }
  const std::filesystem::path base_folder = full_path(find_model(base_name, hub));
  if (path_exists(base_folder / adapter_config_file)) {
    throw Unsupported{
        fmt::format("the base model of {}, {}, is itself an adapter; merge that first", name, base_name)};
  }
  return {base_folder, found};
}

ModelFiles ModelSource::files() const {
  return adapter.empty() ? ModelFiles::read(folder) : ModelFiles::read(folder, adapter);
}

ParameterSource ModelSource::weights() const {
  const ModelFiles config = ModelFiles::read_config(folder);
  ParameterSource base = open_weights(folder, config.layout());
  return adapter.empty() ? base : merged_weights(std::move(base), adapter, config.shape);
}

void merge_adapter(const std::string& adapter, const std::filesystem::path& destination,
                   const MergeOptions& options) {
  const ModelSource source = ModelSource::locate(adapter, options.hub, options.base);
  if (source.adapter.empty()) refuse_as_no_adapter(adapter);
  save_model(destination, source.files(), source.weights(), options.precision);
}

}  // namespace troupe::train
