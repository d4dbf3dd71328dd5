#pragma once

// What training asks of a path that is local or an s3:// URI. std::filesystem would take such a URI for a
// relative path, and would drop one of its slashes.

#include <filesystem>
#include <string>
#include <vector>

namespace troupe::train {

[[nodiscard]] bool in_object_store(const std::filesystem::path& path);

/// The same file from any current folder.
[[nodiscard]] std::filesystem::path full_path(const std::filesystem::path& path);
/// Likewise, and without "." and "..".
[[nodiscard]] std::filesystem::path normal_path(const std::filesystem::path& path);
/// The first part of `file`'s path below `folder`. It is ".." for a file elsewhere.
[[nodiscard]] std::string first_part_below(const std::filesystem::path& folder,
                                           const std::filesystem::path& file);

[[nodiscard]] bool path_exists(const std::filesystem::path& path);
[[nodiscard]] bool folder_exists(const std::filesystem::path& path);

struct FolderEntry {
  std::string name;
  bool is_folder = false;
};

/// Empty if there is no such folder. Throws an Error that names it if it cannot be read.
[[nodiscard]] std::vector<FolderEntry> entries_of_folder(const std::filesystem::path& folder);

/// Removes a file, or a folder with all that it holds. It does nothing if there is neither.
void remove_path(const std::filesystem::path& path);

}  // namespace troupe::train
