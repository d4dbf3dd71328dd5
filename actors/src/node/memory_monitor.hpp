#pragma once

#include <troupe/runtime/machine.hpp>

#include <cstdint>
#include <optional>
#include <vector>

#include "node/memory_policy.hpp"

namespace troupe::detail {

/// Measures a node's workers and its machine, and says whom to stop and when to look again. For one thread.
///
/// It looks more often the nearer a limit is, but takes at most 4% of a core, and about 0.3% while no call
/// runs.
class MemoryMonitor {
 public:
  /// `limit` bounds the workers together.
  explicit MemoryMonitor(std::optional<std::uint64_t> limit, MachineLimits machine = MachineLimits{})
      : limit_{limit}, machine_{std::move(machine)} {}

  /// `workers` are in the order of their addresses. Only those that are stopped come with their bytes.
  [[nodiscard]] std::vector<Victim> check(std::vector<WorkerMemory> workers);

  /// The time from the last check to the next. `busy` is whether any call is running.
  [[nodiscard]] Duration pause(bool busy) const;
  /// How soon to ask again whether any of this many workers has begun a call.
  [[nodiscard]] static Duration busy_check_interval(std::size_t workers);

 private:
  void estimate(std::vector<WorkerMemory>& workers);

  std::optional<std::uint64_t> limit_;
  MachineLimits machine_;
  std::vector<WorkerMemory> previous_;  ///< Empty if the last check had no need to measure them.
  std::size_t workers_ = 0;
  std::size_t checks_ = 0;
  std::uint64_t headroom_ = 0;  ///< Below the nearest limit.
  Duration cost_{};             ///< The CPU time of the last check.
};

}  // namespace troupe::detail
