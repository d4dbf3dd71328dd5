#pragma once

// What the machine and its control groups allow this process.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace troupe {

/// One limit on memory, which this process may share with others.
struct MemoryBound {
  std::string name;  ///< "the machine", or such as "the control group /system.slice".
  std::uint64_t limit = 0;
  std::uint64_t used = 0;  ///< Without the caches that the kernel can drop.

  [[nodiscard]] std::uint64_t available() const { return limit > used ? limit - used : 0; }
};

/// Reads the limits of the machine, of this process's control group and of every group above it, in either
/// version of control groups. Each call reads afresh. Callable from any thread.
class MachineLimits {
 public:
  /// `root` is where /proc and /sys are looked for.
  explicit MachineLimits(std::string root = "/");

  /// The machine's memory, and then that of each group that has less.
  [[nodiscard]] std::vector<MemoryBound> memory_bounds() const;
  /// The lowest of those limits.
  [[nodiscard]] std::uint64_t total_memory() const;
  /// How many more bytes fit within all of them.
  [[nodiscard]] std::uint64_t available_memory() const;
  /// The lowest quota of any group, in cores.
  [[nodiscard]] std::optional<double> cpu_quota() const;

 private:
  struct Group {
    std::string name;
    std::string folder;
  };
  struct Mount {
    std::string controllers;  ///< Empty for version 2.
    Group top;
  };

  [[nodiscard]] std::vector<Group> groups_with(const std::string& controller) const;

  std::string root_;
  std::vector<Mount> mounts_;
};

}  // namespace troupe
