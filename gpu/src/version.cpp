#include <troupe/gpu/version.hpp>

#include <fmt/core.h>

namespace troupe::gpu {

std::string to_string(const Version& version) {
  if (version.patch == 0) return fmt::format("{}.{}", version.major, version.minor);
  return fmt::format("{}.{}.{}", version.major, version.minor, version.patch);
}

}  // namespace troupe::gpu
