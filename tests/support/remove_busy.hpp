#pragma once

#include <filesystem>
#include <system_error>

namespace troupe::testing {

/// Removes a folder in which other processes are making and removing files.
inline void remove_busy_folder(const std::filesystem::path& folder) {
  std::error_code error;
  do {
    std::filesystem::remove_all(folder, error);
  } while (error == std::errc::no_such_file_or_directory || error == std::errc::directory_not_empty);
  if (error) throw std::filesystem::filesystem_error{"cannot remove a folder", folder, error};
}

}  // namespace troupe::testing
