#include "trainer/memory_check.hpp"

#include <troupe/runtime/error.hpp>
#include <troupe/runtime/machine.hpp>

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <string>
#include <vector>

namespace troupe::train {

double available_memory() { return static_cast<double>(MachineLimits{}.available_memory()); }

void require_memory(const EngineOptions& options, compute::WorldSize world, double available,
                    std::optional<std::size_t> ranks_on_machine) {
  constexpr double gib = 1 << 30U;
  const auto needed = [&](const EngineOptions& variant) {
    constexpr double process_bytes = 16 << 20U;
    return static_cast<double>(ranks_on_machine.value_or(world.value)) *
           (Engine::bytes_per_rank(variant, world) + process_bytes);
  };
  if (needed(options) <= available) return;

  struct Saving {
    std::string_view setting;
    void (*apply)(EngineOptions&);
  };
  constexpr auto savings = std::to_array<Saving>({
      {"run.micro_batch = 1", [](EngineOptions& leaner) { leaner.micro_batch = 1; }},
      {"run.recompute = true", [](EngineOptions& leaner) { leaner.recompute = true; }},
      {"run.zero_stage = 3", [](EngineOptions& leaner) { leaner.zero_stage = 3; }},
  });
  std::vector<std::string> advice;
  const auto offer = [&](const auto& settings, const EngineOptions& leaner) {
    if (needed(leaner) <= available)
      advice.push_back(fmt::format("{} would need {:.1f} GiB", settings, needed(leaner) / gib));
  };
  for (const Saving& saving : savings) {
    EngineOptions leaner = options;
    saving.apply(leaner);
    offer(saving.setting, leaner);
  }
  // If none is enough alone, they add up.
  EngineOptions leanest = options;
  std::vector<std::string_view> settings;
  for (const Saving& saving : savings) {
    EngineOptions leaner = leanest;
    saving.apply(leaner);
    if (!advice.empty() || needed(leaner) >= needed(leanest)) continue;
    leanest = leaner;
    settings.push_back(saving.setting);
    offer(fmt::to_string(fmt::join(settings, " with ")), leanest);
  }
  if (advice.empty())
    advice = {"it takes a smaller model, a shorter data.sequence_length or fewer run.workers"};
  throw OutOfMemory{fmt::format("this run needs about {:.1f} GiB of memory, and {:.1f} GiB is available; {}",
                                needed(options) / gib, available / gib, fmt::join(advice, "; "))};
}

void require_memory(const EngineOptions& options, compute::WorldSize world, const Context& cluster) {
  struct Machine {
    std::size_t nodes = 0;
    double offered = 0;
  };
  std::map<std::string, Machine> machines;
  std::size_t nodes = 0;
  std::string own_host;
  for (const NodeInfo& node : cluster.nodes()) {
    if (node.id == cluster.node()) own_host = node.host;
    if (!node.alive || node.labels.contains("troupe.role")) continue;  // A visitor's node takes no work.
    ++nodes;
    ++machines[node.host].nodes;
    machines[node.host].offered += static_cast<double>(node.capacity.memory);
  }
  const bool slurm_limits_memory =
      std::getenv("SLURM_MEM_PER_NODE") != nullptr || std::getenv("SLURM_MEM_PER_CPU") != nullptr;
  for (const auto& [host, machine] : machines) {
    const double own =
        slurm_limits_memory ? std::min(available_memory(), machine.offered) : available_memory();
    require_memory(options, world, host == own_host ? own : machine.offered,
                   (world.value * machine.nodes + nodes - 1) / nodes);
  }
}

}  // namespace troupe::train
