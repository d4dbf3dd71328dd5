#pragma once

// The one place that knows which kinds of Device and Collective there are.

#include <troupe/compute/collective.hpp>
#include <troupe/compute/device.hpp>
#include <troupe/runtime/cluster_info.hpp>
#include <troupe/train/config.hpp>

#include <bit>
#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace troupe::train {

struct BackendChoice {
  DeviceChoice device = DeviceChoice::Cpu;  ///< Never Auto.
  std::string notice;                       ///< For the user, if there was anything to decide.
};

/// Decides, in the driver, what `ranks` ranks will run on. Throws, saying why, if the live `nodes` cannot
/// give what was asked for.
[[nodiscard]] BackendChoice choose_backend(DeviceChoice asked, std::size_t ranks,
                                           const std::vector<NodeInfo>& nodes,
                                           std::string_view counted_by = "run.workers");

struct ClusterGpu {
  NodeId node{};
  std::string uuid;
};

/// The GPUs of the live `nodes`, as `GangOptions::gpus` numbers them. A test that lets several ranks share
/// a GPU (`gpu::ranks_per_gpu`) sees each that many times.
[[nodiscard]] std::vector<ClusterGpu> number_gpus(const std::vector<NodeInfo>& nodes);

/// The part of a GPU that each of so many processes reserves. It is a power of two, so the parts add up
/// exactly.
[[nodiscard]] inline double gpu_share_among(std::size_t users) {
  return 1 / static_cast<double>(std::bit_ceil(users));
}

/// How much of a real GPU a rank reserves, given its share of one of those.
[[nodiscard]] double gpu_share_of_rank(double asked);

struct RankOptions {
  DeviceChoice device = DeviceChoice::Cpu;  ///< From `choose_backend`.
  compute::Rank rank;
  compute::WorldSize world;
  std::size_t ranks_on_machine = 1;     ///< They divide its cores.
  std::chrono::milliseconds timeout{};  ///< The longest wait for another rank.
  bool several_nodes = false;
};

/// Some of a gang's ranks, as one of them sees them.
struct Subgroup {
  compute::Rank rank;
  compute::WorldSize world;
  bool several_nodes = false;
  /// Gives every member's text, in rank order. All ranks of the gang call it together, whatever their
  /// subgroup.
  std::function<std::vector<std::string>(const std::string&)> exchange;
};

/// One rank's Device and, once every rank has been introduced, its Collective.
class RankBackend {
 public:
  RankBackend() = default;
  RankBackend(const RankBackend&) = delete;
  RankBackend& operator=(const RankBackend&) = delete;
  virtual ~RankBackend() = default;

  [[nodiscard]] virtual compute::Device& device() = 0;

  /// What the other ranks need to know of this one. Only the backend reads it.
  [[nodiscard]] virtual std::string introduction() = 0;

  /// Given every rank's introduction, in rank order. The result must not outlive this.
  [[nodiscard]] virtual std::unique_ptr<compute::Collective> connect(
      const std::vector<std::string>& introductions) = 0;

  /// Forms one more Collective on the same device. The result must not outlive this.
  [[nodiscard]] virtual std::unique_ptr<compute::Collective> join_subgroup(const Subgroup& subgroup) = 0;
};

/// Called in the rank's own worker.
[[nodiscard]] std::unique_ptr<RankBackend> open_rank_backend(const RankOptions& options);

/// For this process alone. It is never Auto, and says on standard error what Auto chose.
[[nodiscard]] DeviceChoice choose_local_device(DeviceChoice asked);

/// A device for this process alone. So many processes divide a CPU's cores.
[[nodiscard]] std::unique_ptr<compute::Device> open_local_device(DeviceChoice chosen, std::size_t processes);

}  // namespace troupe::train
