#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace troupe::testing {

/// Where the build puts a stand-in library, relative to the test programs.
inline std::string stand_in_path(std::string_view file = "") {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path() / "stand-ins" / file;
}

}  // namespace troupe::testing
