#include "trainer/memory_check.hpp"

#include <troupe/runtime/error.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <string>

namespace troupe::train {

double available_memory() {
  double available = INFINITY;
  std::ifstream system{"/proc/meminfo"};
  for (std::string word; system >> word;) {
    if (double kib = 0; word == "MemAvailable:" && system >> kib) available = kib * 1024;
  }
  if (double limit = 0; std::ifstream{"/sys/fs/cgroup/memory.max"} >> limit)
    available = std::min(available, limit);
  return available;
}

void require_memory(const EngineOptions& options, compute::WorldSize world, double available) {
  const auto needed = [&](const EngineOptions& variant) {
    constexpr double process_bytes = 16 << 20U;
    return static_cast<double>(world.value) * (Engine::bytes_per_rank(variant, world) + process_bytes);
  };
  if (needed(options) <= available) return;

  EngineOptions leaner = options;
  leaner.micro_batch = 1;
  std::string advice = "run.micro_batch = 1";
  if (needed(leaner) > available) {
    leaner.zero_stage = 3;
    advice += " with run.zero_stage = 3";
  }
  constexpr double gib = 1 << 30U;
  advice = needed(leaner) <= available
               ? fmt::format("{} would need {:.1f} GiB", advice, needed(leaner) / gib)
               : "it takes a smaller model, a shorter data.sequence_length or fewer run.workers";
  throw OutOfMemory{fmt::format("this run needs about {:.1f} GiB of memory, and {:.1f} GiB is available; {}",
                                needed(options) / gib, available / gib, advice)};
}

}  // namespace troupe::train
