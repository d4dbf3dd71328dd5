#include "formats/manifest.hpp"

#include "formats/versioned_json.hpp"

#include <algorithm>

namespace troupe::datasets {

constexpr int manifest_version = 1;

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Manifest, rows, files, partition_types, input, plan)

void write_manifest(const std::string& folder, const Manifest& manifest) {
  write_versioned_json(folder + '/' + manifest_name, manifest_version, manifest);
}

std::optional<Manifest> committed_manifest(const std::string& folder, const std::vector<std::string>& names) {
  const std::string start = folder.ends_with('/') ? folder : folder + '/';
  if (std::ranges::count(names, manifest_name) > 0)
    return read_versioned_json<Manifest>(start + manifest_name, manifest_version);
  if (std::ranges::count(names, unfinished_name) > 0)
    throw InvalidData{folder + " is still being written, or its write was stopped; --resume finishes it"};
  return std::nullopt;
}

}  // namespace troupe::datasets
