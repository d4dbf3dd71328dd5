#include "bundle/held_libraries.hpp"

#include <troupe/runtime/error.hpp>

#include <fcntl.h>
#include <link.h>

#include <algorithm>
#include <array>
#include <sstream>

namespace troupe::detail {

HeldLibraries::HeldLibraries(std::string_view description) {
  std::istringstream lines{std::string{description}};
  for (std::string path, source; std::getline(lines, path) && std::getline(lines, source);)
    hold(path, source);
}

HeldLibraries HeldLibraries::of_this_process() {
  std::vector<std::string> paths;
  dl_iterate_phdr(
      [](dl_phdr_info* info, std::size_t /*size*/, void* list) {
        const std::string_view path = info->dlpi_name;
        const bool of_system =
            std::ranges::any_of(std::array{"/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/"},
                                [&](const char* folder) { return path.starts_with(folder); });
        if (path.find('/') != std::string_view::npos && !of_system) {
          static_cast<std::vector<std::string>*>(list)->emplace_back(path);
        }
        return 0;
      },
      &paths);
  HeldLibraries held;
  std::error_code no_folder;
  for (const std::string& path : paths) held.hold(std::filesystem::absolute(path, no_folder), path);
  return held;
}

void HeldLibraries::hold(const std::filesystem::path& path, const std::string& source) {
  if (Fd file{open(source.c_str(), O_RDONLY | O_CLOEXEC)}) libraries_.push_back({path, std::move(file)});
}

std::string HeldLibraries::description() const {
  std::string lines;
  for (const auto& [path, file] : libraries_) lines += path.string() + '\n' + path_for_others(file) + '\n';
  return lines;
}

std::string HeldLibraries::lasting_description() const {
  std::string lines;
  for (const auto& [path, file] : libraries_) lines += path.string() + '\n' + path.string() + '\n';
  return lines;
}

void HeldLibraries::link_replaced(Spawn& spawn, const std::filesystem::path& folder) const {
  bool any = false;
  for (const auto& [path, file] : libraries_) {
    // One that is still in place is loaded from there, so that it finds the files beside it.
    std::error_code error;
    if (std::filesystem::equivalent(path, path_for_others(file), error)) continue;
    std::filesystem::create_directory(folder, error);
    std::filesystem::create_symlink(path_for_others(file), folder / path.filename(), error);
    if (error && error != std::errc::file_exists) {
      throw IoError{"cannot link to the replaced library " + path.string() + ": " + error.message()};
    }
    any = true;
  }
  if (any) spawn.prepend_path("LD_LIBRARY_PATH", folder.string());
}

}  // namespace troupe::detail
