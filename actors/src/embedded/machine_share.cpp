#include "embedded/machine_share.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <sstream>
#include <string>

namespace troupe::detail {
namespace {

/// Nothing for "max", -1 and a missing file, which all mean that there is no limit.
std::optional<double> positive_in(std::istream&& text) {
  double value = 0;
  return text >> value && value > 0 ? std::optional{value} : std::nullopt;
}

std::optional<double> slurm_amount(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? positive_in(std::istringstream{value}) : std::nullopt;
}

struct ShareLimits {
  double cpus;
  double memory;

  static void lower(double& limit, std::optional<double> to) { limit = std::min(limit, to.value_or(limit)); }

  /// Reads the files of both versions of control groups.
  void apply(const std::filesystem::path& group) {
    double quota = 0;
    double period = 0;
    if (std::ifstream{group / "cpu.max"} >> quota >> period) lower(cpus, quota / period);
    const std::optional<double> old_quota = positive_in(std::ifstream{group / "cpu.cfs_quota_us"});
    const std::optional<double> old_period = positive_in(std::ifstream{group / "cpu.cfs_period_us"});
    if (old_quota && old_period) lower(cpus, *old_quota / *old_period);
    lower(memory, positive_in(std::ifstream{group / "memory.max"}));
    lower(memory, positive_in(std::ifstream{group / "memory.limit_in_bytes"}));
  }
};

}  // namespace

MachineShare machine_share(const std::filesystem::path& root) {
  cpu_set_t allowed;
  const bool masked = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
  ShareLimits limits{static_cast<double>(masked ? CPU_COUNT(&allowed) : sysconf(_SC_NPROCESSORS_ONLN)),
                     static_cast<double>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE))};

  // Each line is id:controllers:path, and every group above the process's own limits it too.
  std::ifstream groups{root / "proc/self/cgroup"};
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    std::filesystem::path group = root / "sys/fs/cgroup" / controllers;
    limits.apply(group);
    for (const std::filesystem::path& part : std::filesystem::path{path}.relative_path())
      limits.apply(group /= part);
  }

  constexpr double mebibyte = 1 << 20;
  const std::optional<double> slurm_cpus = slurm_amount("SLURM_CPUS_ON_NODE");
  ShareLimits::lower(limits.cpus, slurm_cpus);
  if (const auto per_node = slurm_amount("SLURM_MEM_PER_NODE"))
    ShareLimits::lower(limits.memory, *per_node * mebibyte);
  if (const auto per_cpu = slurm_amount("SLURM_MEM_PER_CPU"); per_cpu && slurm_cpus) {
    ShareLimits::lower(limits.memory, *per_cpu * *slurm_cpus * mebibyte);
  }
  return {limits.cpus, static_cast<std::uint64_t>(limits.memory)};
}

}  // namespace troupe::detail
