#pragma once

#include <sys/mount.h>

#include <catch2/catch.hpp>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

namespace troupe::testing {

/// A file system on `folder` that a test can fill. The test must be run by with_own_mounts.sh.
class SmallDisk {
 public:
  explicit SmallDisk(std::filesystem::path folder) : folder_{std::move(folder)} {
    if (std::getenv("OWN_MOUNTS") == nullptr) FAIL("run this by tests/support/with_own_mounts.sh");
    std::filesystem::create_directories(folder_);
    REQUIRE(mount("none", folder_.c_str(), "tmpfs", 0, roomy) == 0);
  }
  SmallDisk(const SmallDisk&) = delete;
  SmallDisk& operator=(const SmallDisk&) = delete;
  ~SmallDisk() { umount2(folder_.c_str(), MNT_DETACH); }

  /// Leaves no free block.
  void fill() const {
    const std::string little_more = "size=" + std::to_string(used_bytes() + (1U << 20U));
    REQUIRE(mount("none", folder_.c_str(), "tmpfs", MS_REMOUNT, little_more.c_str()) == 0);
    std::ofstream{folder_ / "filler", std::ios::app} << std::string(2U << 20U, 'x');
    REQUIRE(std::filesystem::space(folder_).available == 0);
  }

  void make_room() const { REQUIRE(mount("none", folder_.c_str(), "tmpfs", MS_REMOUNT, roomy) == 0); }

 private:
  static constexpr const char* roomy = "size=4g";

  [[nodiscard]] std::uintmax_t used_bytes() const {
    const std::filesystem::space_info space = std::filesystem::space(folder_);
    return space.capacity - space.free;
  }

  std::filesystem::path folder_;
};

}  // namespace troupe::testing
