#include "trainer/memory_check.hpp"

#include <troupe/gpu/discovery.hpp>
#include <troupe/runtime/error.hpp>
#include <troupe/runtime/machine.hpp>

#include "backend.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <string>
#include <vector>

namespace troupe::train {
namespace {

constexpr double gib = 1 << 30U;

using Plans = std::vector<ModelPlan>;

/// A setting that lowers the memory of a run.
struct MemoryOptimization {
  std::string_view setting;
  void (*apply)(ModelPlan&);

  [[nodiscard]] Plans on(Plans models) const {
    std::ranges::for_each(models, apply);
    return models;
  }
};

/// Those that change only rounding come first.
constexpr auto memory_optimizations = std::to_array<MemoryOptimization>({
    {"run.micro_batch = 1", [](ModelPlan& leaner) { leaner.run.micro_batch = 1; }},
    {"run.recompute = true", [](ModelPlan& leaner) { leaner.run.recompute = true; }},
    {"run.zero_stage = 3", [](ModelPlan& leaner) { leaner.run.zero_stage = 3; }},
    {"run.offload = true", [](ModelPlan& leaner) { leaner.run.offload = true; }},
    {"run.precision = \"bf16\"",
     [](ModelPlan& leaner) {
       leaner.run.precision = leaner.on_gpu ? Precision::Bf16 : leaner.run.precision;
     }},
    {"optimizer.state = \"bf16\"", [](ModelPlan& leaner) { leaner.optimizer.state = Precision::Bf16; }},
});

double bytes_needed(const Plans& models, const MemoryBudget& budget) {
  constexpr double process_bytes = 16 << 20U;
  double bytes = 0;
  for (const ModelPlan& model : models) {
    const MemoryNeed need = model.memory_per_rank();
    bytes += process_bytes + (budget.kind != MemoryBudget::Kind::Host ? need.device : 0) +
             (budget.kind != MemoryBudget::Kind::Gpu ? need.host : 0);
  }
  return bytes * static_cast<double>(budget.ranks);
}

/// Each setting that is enough alone, or else several that are enough together.
std::vector<std::string> advice_for(const Plans& models, const MemoryBudget& budget) {
  const auto offer = [](const auto& settings, double bytes) {
    return fmt::format("{} would need {:.1f} GiB", settings, bytes / gib);
  };
  std::vector<std::string> advice;
  for (const MemoryOptimization& optimization : memory_optimizations) {
    if (const double bytes = bytes_needed(optimization.on(models), budget); bytes <= budget.available)
      advice.push_back(offer(optimization.setting, bytes));
  }
  if (!advice.empty()) return advice;

  Plans leanest = models;
  double least = bytes_needed(leanest, budget);
  std::vector<std::string_view> settings;
  for (const MemoryOptimization& optimization : memory_optimizations) {
    const double bytes = bytes_needed(optimization.on(leanest), budget);
    if (bytes >= 0.99 * least) continue;
    leanest = optimization.on(leanest);
    least = bytes;
    settings.push_back(optimization.setting);
    if (bytes <= budget.available) return {offer(fmt::to_string(fmt::join(settings, " with ")), bytes)};
  }
  return {fmt::format("it takes a smaller model, LoRA, a shorter data.sequence_length or {} run.workers",
                      budget.kind == MemoryBudget::Kind::Gpu ? "more" : "fewer")};
}

/// Only this machine's GPUs can be measured from here, and others may be larger.
void require_gpu_memory(std::span<const ModelPlan> models, const Context& cluster) {
  const std::vector<gpu::GpuInfo> gpus = gpu::discover().gpus;
  if (gpus.empty() || gpus.size() < number_gpus(cluster.nodes()).size()) return;
  const std::uint64_t largest = std::ranges::max(gpus, {}, &gpu::GpuInfo::memory_bytes).memory_bytes;
  require_memory(models, {static_cast<double>(largest), 1, MemoryBudget::Kind::Gpu});
  require_memory(models, {available_memory(), models.front().run.workers, MemoryBudget::Kind::Host});
}

}  // namespace

double available_memory() { return static_cast<double>(MachineLimits{}.available_memory()); }

void require_memory(std::span<const ModelPlan> models, const MemoryBudget& budget) {
  Plans plans{models.begin(), models.end()};
  const double needed = bytes_needed(plans, budget);
  if (needed <= budget.available) return;
  constexpr std::array kinds{"memory", "memory on each GPU", "host memory"};
  throw OutOfMemory{fmt::format("this run needs about {:.1f} GiB of {}, and {:.1f} GiB is available; {}",
                                needed / gib, kinds.at(static_cast<std::size_t>(budget.kind)),
                                budget.available / gib, fmt::join(advice_for(plans, budget), "; "))};
}

void require_memory(std::span<const ModelPlan> models, const Context& cluster) {
  if (models.front().on_gpu) {
    require_gpu_memory(models, cluster);
    return;
  }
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
    require_memory(models, {host == own_host ? own : machine.offered,
                            (models.front().run.workers * machine.nodes + nodes - 1) / nodes});
  }
}

}  // namespace troupe::train
