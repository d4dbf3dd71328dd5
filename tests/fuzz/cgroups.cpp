// Instrument: runtime/src/machine.cpp system/src/kernel_files.cpp
// Instrument: actors/src/node/process_memory.cpp actors/src/monitoring/process_meter.cpp

#include <troupe/runtime/machine.hpp>

#include "monitoring/process_meter.hpp"
#include "node/process_memory.hpp"
#include "support/scratch_folder.hpp"
#include "targets.hpp"

namespace troupe::fuzz {

/// The texts of the kernel's files that are listed below, each up to a zero byte. They lie in a scratch
/// folder, which stands for the root. A process's `smaps` and `stat` follow.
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

  const std::string smaps{take_piece(input)};
  insist(detail::proportional_memory_in(smaps) == 0 || smaps.find("Pss:") != std::string::npos,
         "memory is counted only where a share is listed");
  const std::string stat{take_piece(input)};
  insist(detail::reaped_ticks_in("1 (a) 2 3)" + stat) == detail::reaped_ticks_in("1 (a)" + stat),
         "a process's name does not shift its fields");
}

}  // namespace troupe::fuzz
