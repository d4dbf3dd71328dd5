#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace troupe::datasets {

enum class PathKind : std::uint8_t { Missing, File, Folder, Other };

/// What a listing asks of a file system.
struct FolderTree {
  std::function<PathKind(const std::string& path)> kind_of;
  std::function<std::vector<std::string>(const std::string& folder)> names_in;
};

/// As the public `list_files`, in any file system.
[[nodiscard]] std::vector<std::string> list_files(const std::vector<std::string>& entries,
                                                  const FolderTree& tree);

}  // namespace troupe::datasets
