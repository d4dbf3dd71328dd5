// Instrument: runtime/src/machine.cpp system/src/kernel_files.cpp

#include <troupe/runtime/machine.hpp>

#include "support/scratch_folder.hpp"
#include "targets.hpp"

namespace troupe::fuzz {

/// The texts of the kernel's files that are listed below, each up to a zero byte. They lie in a scratch
/// folder, which stands for the root.
void cgroups(std::string_view input) {
  if (input.find("..") != std::string_view::npos) throw InvalidData{"a path may lead out of the folder"};
  static testing::ScratchFolder root;
  for (const char* file :
       {"proc/self/mountinfo", "proc/self/cgroup", "proc/meminfo", "g/a/memory.max", "g/a/memory.current",
        "g/a/memory.stat", "g/a/cpu.max", "g/a/memory.limit_in_bytes", "g/a/memory.usage_in_bytes",
        "g/a/cpu.cfs_quota_us", "g/a/cpu.cfs_period_us"}) {
    root.write(file, take_piece(input));
  }
  const MachineLimits limits{root.path().string() + "/"};
  insist(limits.available_memory() <= limits.total_memory(), "no more memory is available than there is");
  insist(limits.cpu_quota().value_or(1) > 0, "a quota allows some work");
}

}  // namespace troupe::fuzz
