#include "files/paths.hpp"

#include <troupe/datasets/object_store.hpp>
#include <troupe/runtime/error.hpp>

#include <cerrno>

namespace troupe::train {

bool in_object_store(const std::filesystem::path& path) { return datasets::is_remote(path.native()); }

std::filesystem::path full_path(const std::filesystem::path& path) {
  if (in_object_store(path)) return datasets::normal_uri(path.native());
  return absolute(path);
}

std::filesystem::path normal_path(const std::filesystem::path& path) {
  return in_object_store(path) ? full_path(path) : absolute(path).lexically_normal();
}

std::string first_part_below(const std::filesystem::path& folder, const std::filesystem::path& file) {
  if (in_object_store(folder) != in_object_store(file)) return "..";
  std::error_code unreadable;
  const std::filesystem::path inside =
      in_object_store(file) ? file.lexically_relative(folder) : relative(file, folder, unreadable);
  return inside.empty() ? ".." : inside.begin()->string();
}

bool path_exists(const std::filesystem::path& path) {
  return in_object_store(path) ? datasets::find_object(path).has_value() : exists(path);
}

bool folder_exists(const std::filesystem::path& path) {
  if (!in_object_store(path)) return is_directory(path);
  const std::optional<datasets::ObjectInfo> found = datasets::find_object(path);
  return found && found->is_folder;
}

std::vector<FolderEntry> entries_of_folder(const std::filesystem::path& folder) {
  std::vector<FolderEntry> entries;
  if (in_object_store(folder)) {
    const std::vector<datasets::ObjectInfo> objects = datasets::list_objects(folder);
    entries.reserve(objects.size());
    for (const datasets::ObjectInfo& object : objects) entries.push_back({object.name, object.is_folder});
    return entries;
  }
  std::error_code error;
  const std::filesystem::directory_iterator listing{folder, error};
  if (error && error != std::errc::no_such_file_or_directory && error != std::errc::not_a_directory) {
    errno = error.value();
    throw_errno("cannot list the folder " + folder.string());
  }
  std::error_code ignored;  // A link that leads nowhere is no folder.
  for (const auto& entry : listing) entries.push_back({entry.path().filename(), entry.is_directory(ignored)});
  return entries;
}

void remove_path(const std::filesystem::path& path) {
  if (in_object_store(path)) {
    datasets::remove_objects(path);
  } else {
    remove_all(path);
  }
}

}  // namespace troupe::train
