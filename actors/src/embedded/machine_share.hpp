#pragma once

#include <cstdint>
#include <filesystem>

namespace troupe::detail {

/// What this process may use of its machine.
struct MachineShare {
  double cpus = 0;
  std::uint64_t memory = 0;
};

/// The machine's cores and memory, less what the affinity mask, control groups and Slurm withhold.
/// `root` is where /proc and /sys are looked for.
MachineShare machine_share(const std::filesystem::path& root = "/");

}  // namespace troupe::detail
