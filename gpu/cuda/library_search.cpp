#include <fmt/core.h>

#include <vector>

#include "libraries.hpp"

namespace troupe::gpu {

SharedLibrary open_nvidia_library(const std::string& name, int major_version) {
  const std::string file = fmt::format("lib{}.so.{}", name, major_version);
  std::vector<std::string> candidates{file};
  for (const char* folder : {TROUPE_NVIDIA_LIBRARY_FOLDERS})
    candidates.push_back(fmt::format("{}/{}", folder, file));
  // Another major version is the last resort. The version rules then refuse it by name.
  candidates.push_back(fmt::format("lib{}.so", name));
  return SharedLibrary{candidates};
}

}  // namespace troupe::gpu
