#include "embedded/machine_share.hpp"

#include <troupe/runtime/machine.hpp>

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <optional>

namespace troupe::detail {
namespace {

std::optional<double> slurm_amount(const char* variable) {
  const char* text = std::getenv(variable);
  const double amount = text != nullptr ? std::strtod(text, nullptr) : 0;
  return amount > 0 ? std::optional{amount} : std::nullopt;
}

void lower_share(double& share, std::optional<double> to) { share = std::min(share, to.value_or(share)); }

}  // namespace

MachineShare machine_share(const std::filesystem::path& root) {
  cpu_set_t allowed;
  const bool masked = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
  const MachineLimits limits{root};
  auto cpus = static_cast<double>(masked ? CPU_COUNT(&allowed) : sysconf(_SC_NPROCESSORS_ONLN));
  auto memory = static_cast<double>(limits.total_memory());
  lower_share(cpus, limits.cpu_quota());

  constexpr double mebibyte = 1 << 20;
  const std::optional<double> slurm_cpus = slurm_amount("SLURM_CPUS_ON_NODE");
  lower_share(cpus, slurm_cpus);
  if (const auto per_node = slurm_amount("SLURM_MEM_PER_NODE")) lower_share(memory, *per_node * mebibyte);
  if (const auto per_cpu = slurm_amount("SLURM_MEM_PER_CPU"); per_cpu && slurm_cpus) {
    lower_share(memory, *per_cpu * *slurm_cpus * mebibyte);
  }
  return {cpus, static_cast<std::uint64_t>(memory)};
}

}  // namespace troupe::detail
