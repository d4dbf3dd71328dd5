#pragma once

// A folder in an object store cannot appear all at once. Its manifest, written last, says that it is whole.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace troupe::datasets {

inline constexpr const char* manifest_name = "_MANIFEST";
/// Lies in the folder from before its first file until after its manifest.
inline constexpr const char* unfinished_name = "_UNFINISHED";

struct Manifest {
  std::uint64_t rows = 0;
  std::vector<std::string> files;                      ///< Relative to the folder, and sorted.
  std::map<std::string, std::string> partition_types;  ///< Of the columns that the names of folders hold.
  std::string input;                                   ///< Fingerprints, as a write's progress has them.
  std::string plan;
};

void write_manifest(const std::string& folder, const Manifest& manifest);

/// The manifest of a folder that holds these names, if it has one. Throws InvalidData if a write to the
/// folder has not finished.
[[nodiscard]] std::optional<Manifest> committed_manifest(const std::string& folder,
                                                         const std::vector<std::string>& names);

}  // namespace troupe::datasets
