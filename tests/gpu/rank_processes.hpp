#pragma once

#include <troupe/gpu/cuda.hpp>

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <vector>

namespace troupe::testing {

/// One rank of a group that is about to be formed.
struct RankProcess {
  gpu::CudaDevice& device;
  compute::Rank rank;
  std::span<const std::string> introductions;

  /// Joins with a timeout that a sound test never reaches.
  [[nodiscard]] std::unique_ptr<compute::Collective> join() const {
    return device.join(rank, introductions, std::chrono::minutes{2});
  }
};

/// Queues an all-reduce that the compute stream waits for, then kernels, and waits for those.
void reduce_then_compute(compute::Device& device, compute::Collective& collective, int kernels = 1);

/// Forks a process for each rank, on the next GPU that has room for one, and passes their introductions
/// round. Returns what each returned, or "<code>: <message>" of what it threw, or nothing if it died. Those
/// that return stay alive until all have ended in one of these ways.
[[nodiscard]] std::vector<std::string> run_rank_processes(
    std::size_t world, const std::function<std::string(const RankProcess&)>& body);

}  // namespace troupe::testing
