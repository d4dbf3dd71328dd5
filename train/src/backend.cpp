#include "backend.hpp"

#include <troupe/compute/cpu_device.hpp>
#include <troupe/compute/network.hpp>
#include <troupe/compute/shared_memory.hpp>
#include <troupe/gpu/cuda.hpp>
#include <troupe/gpu/nccl_settings.hpp>
#include <troupe/gpu/watchdog.hpp>
#include <troupe/runtime/error.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <optional>

namespace troupe::train {
namespace {

/// The host by which other nodes reach this worker's node. Empty in an embedded cluster.
std::string advertised_host() {
  const char* host = std::getenv("TROUPE_NODE_HOST");
  return host != nullptr ? host : "";
}

/// Lets a CPU rank find its group: through shared memory on one node, or else over the network.
class CpuRendezvous {
 public:
  CpuRendezvous(compute::Rank rank, compute::WorldSize world, bool several_nodes,
                std::chrono::milliseconds timeout)
      : rank_{rank}, timeout_{timeout} {
    if (const std::string host = advertised_host(); several_nodes && !host.empty()) {
      seat_.emplace(host, rank, world, timeout);
    } else if (rank.value == 0) {
      group_.emplace(world);
    }
  }

  [[nodiscard]] std::string introduction() const {
    if (seat_) return seat_->introduction();
    return group_ ? group_->address() : "";
  }

  std::unique_ptr<compute::Collective> join(const std::vector<std::string>& introductions) {
    if (seat_) return seat_->join(introductions);
    return compute::SharedMemoryGroup::join(introductions.at(0), rank_, timeout_);
  }

 private:
  compute::Rank rank_;
  std::chrono::milliseconds timeout_;
  std::optional<compute::NetworkSeat> seat_;
  std::optional<compute::SharedMemoryGroup> group_;
};

class CpuBackend final : public RankBackend {
 public:
  explicit CpuBackend(const RankOptions& options)
      : timeout_{options.timeout},
        device_{compute::make_cpu_device(
            std::max<std::size_t>(1, compute::usable_cores() / options.ranks_on_machine))},
        seat_{options.rank, options.world, options.several_nodes, options.timeout} {}

  compute::Device& device() override { return *device_; }
  std::string introduction() override { return seat_.introduction(); }
  std::unique_ptr<compute::Collective> connect(const std::vector<std::string>& introductions) override {
    return seat_.join(introductions);
  }

  std::unique_ptr<compute::Collective> join_subgroup(const Subgroup& subgroup) override {
    CpuRendezvous seat{subgroup.rank, subgroup.world, subgroup.several_nodes, timeout_};
    std::unique_ptr<compute::Collective> joined = seat.join(subgroup.exchange(seat.introduction()));
    subgroup.exchange("");  // Shared memory must stay until every rank has opened it.
    return joined;
  }

 private:
  std::chrono::milliseconds timeout_;
  std::unique_ptr<compute::Device> device_;
  CpuRendezvous seat_;
};

/// NCCL would otherwise take whichever interface it likes best.
void point_nccl_at_advertised_interface() {
  const std::string host = advertised_host();
  if (host.empty()) return;
  // With "=", the name is no prefix.
  gpu::set_nccl_default("NCCL_SOCKET_IFNAME", [&] { return "=" + compute::interface_of(host); });
}

class CudaBackend final : public RankBackend {
 public:
  explicit CudaBackend(const RankOptions& options) : options_{options} {
    if (!alone()) point_nccl_at_advertised_interface();
    // The device's own watchdog starts only when it joins a group.
    gpu::Watchdog watchdog;
    watchdog.start(options.timeout);
    const gpu::Watchdog::Call call{watchdog, "opening the GPU"};
    device_ = gpu::open_cuda_device();
    if (!alone()) introduction_ = device_->introduce(options_.rank);
  }

  compute::Device& device() override { return *device_; }
  std::string introduction() override { return introduction_; }

  std::unique_ptr<compute::Collective> connect(const std::vector<std::string>& introductions) override {
    return alone() ? device_->alone(options_.timeout)
                   : device_->join(options_.rank, introductions, options_.timeout);
  }

  std::unique_ptr<compute::Collective> join_subgroup(const Subgroup& subgroup) override {
    const bool lone = subgroup.world.value == 1;
    const std::vector<std::string> introductions =
        subgroup.exchange(lone ? "" : device_->introduce(subgroup.rank));
    return lone ? device_->alone(options_.timeout)
                : device_->join(subgroup.rank, introductions, options_.timeout);
  }

 private:
  [[nodiscard]] bool alone() const { return options_.world.value == 1; }

  RankOptions options_;
  std::unique_ptr<gpu::CudaDevice> device_;
  std::string introduction_;
};

/// Empty if the cluster has a GPU for each rank.
std::string why_too_few_gpus(std::size_t ranks, const std::vector<NodeInfo>& nodes,
                             std::string_view counted_by) {
  std::size_t gpus = 0;
  std::string reason;
  for (const NodeInfo& node : nodes) {
    if (!node.alive) continue;
    gpus += node.gpus.size();
    if (reason.empty()) reason = node.why_no_gpus;
  }
  if (gpus * gpu::ranks_per_gpu() >= ranks) return "";
  if (gpus == 0) return "there is no GPU. " + reason;
  return fmt::format("{} is {} and each needs a GPU of its own, but the cluster has {}.", counted_by, ranks,
                     gpus);
}

/// What the driver can tell beforehand. If it has no GPU itself, each worker checks its own machine.
std::string why_cuda_fails(std::size_t ranks) {
  const gpu::CudaStatus cuda = gpu::examine_cuda();
  if (!cuda.build) return fmt::format("Troupe's CUDA module did not load ({}).", cuda.module);
  if (cuda.inventory.gpus.empty()) return "";
  const auto nccl = std::ranges::find(cuda.build->libraries, "NCCL", &gpu::LibraryUse::name);
  if (cuda.why_unusable.empty() && ranks > 1 && !nccl->loaded)
    return "several GPUs need NCCL, and there is none.";
  return cuda.why_unusable;
}

}  // namespace

BackendChoice choose_backend(DeviceChoice asked, std::size_t ranks, const std::vector<NodeInfo>& nodes,
                             std::string_view counted_by) {
  if (asked == DeviceChoice::Cpu) return {};
  std::string obstacle = why_too_few_gpus(ranks, nodes, counted_by);
  if (obstacle.empty()) obstacle = why_cuda_fails(ranks);
  if (obstacle.empty()) {
    const bool chose = asked == DeviceChoice::Auto;
    return {.device = DeviceChoice::Cuda,
            .notice = chose ? "device \"auto\" chose CUDA, with a GPU for each worker" : ""};
  }
  if (asked == DeviceChoice::Auto) return {.notice = "device \"auto\" chose the CPU: " + obstacle};
  throw Unsupported{
      fmt::format("the device \"cuda\" cannot be used: {} `troupe doctor` tells more.", obstacle)};
}

std::vector<ClusterGpu> number_gpus(const std::vector<NodeInfo>& nodes) {
  std::vector<ClusterGpu> gpus;
  for (const NodeInfo& node : nodes) {
    if (!node.alive) continue;
    for (const std::string& uuid : node.gpus) gpus.push_back({node.id, uuid});
  }
  // An embedded cluster deals this machine's GPUs out to its nodes in turn.
  auto next = gpus.begin();
  for (const gpu::GpuInfo& own : gpu::discover().gpus) {
    const auto found = std::ranges::find(next, gpus.end(), own.uuid, &ClusterGpu::uuid);
    if (found != gpus.end()) next = std::rotate(next, found, found + 1);
  }
  std::vector<ClusterGpu> repeated;
  for (const ClusterGpu& each : gpus) repeated.insert(repeated.end(), gpu::ranks_per_gpu(), each);
  return repeated;
}

double gpu_share_of_rank(double asked) { return asked / static_cast<double>(gpu::ranks_per_gpu()); }

std::unique_ptr<RankBackend> open_rank_backend(const RankOptions& options) {
  if (options.device == DeviceChoice::Cuda) return std::make_unique<CudaBackend>(options);
  return std::make_unique<CpuBackend>(options);
}

DeviceChoice choose_local_device(DeviceChoice asked) {
  if (asked != DeviceChoice::Auto) return asked;
  const std::string obstacle = gpu::examine_cuda().why_unusable;
  fmt::print(stderr, "device \"auto\" chose {}\n", obstacle.empty() ? "CUDA" : "the CPU: " + obstacle);
  return obstacle.empty() ? DeviceChoice::Cuda : DeviceChoice::Cpu;
}

std::unique_ptr<compute::Device> open_local_device(DeviceChoice chosen, std::size_t processes) {
  if (chosen == DeviceChoice::Cuda) return gpu::open_cuda_device();
  return compute::make_cpu_device(std::max<std::size_t>(1, compute::usable_cores() / processes));
}

}  // namespace troupe::train
