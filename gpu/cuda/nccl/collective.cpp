#include <troupe/gpu/nccl_settings.hpp>
#include <troupe/runtime/error.hpp>

#include <fmt/core.h>
#include <unistd.h>

#include <cstdlib>
#include <utility>

#include "collectives.hpp"
#include "communicator.hpp"

namespace troupe::gpu {
namespace {

ncclDataType_t nccl_type_of(const compute::Tensor& summed) {
  return summed.type == compute::DType::BF16 ? ncclBfloat16 : ncclFloat32;
}

class NcclCollective final : public compute::Collective {
 public:
  NcclCollective(const GpuContext& context, std::shared_ptr<DeviceGroups> groups,
                 const std::vector<RankInfo>& rank_infos, compute::Rank rank,
                 std::chrono::milliseconds timeout)
      : Collective{rank, compute::WorldSize{rank_infos.size()}},
        context_{context},
        communicator_{context, std::move(groups), rank_infos, rank, timeout} {}

  void synchronize(compute::Event event) override { communicator_.await(context_.event(event)); }

 protected:
  void queue_all_reduce(const compute::Tensor& values) override {
    communicator_.queue("all-reduce", [&](ncclComm_t group, cudaStream_t stream) {
      return nccl().all_reduce(values.data, values.data, values.size(), nccl_type_of(values), ncclSum, group,
                               stream);
    });
  }

  void queue_reduce_scatter(const compute::Tensor& whole, const compute::Tensor& shard) override {
    communicator_.queue("reduce-scatter", [&](ncclComm_t group, cudaStream_t stream) {
      return nccl().reduce_scatter(whole.data, shard.data, shard.size(), nccl_type_of(shard), ncclSum, group,
                                   stream);
    });
  }

  void queue_all_gather(const compute::Tensor& shard, const compute::Tensor& whole) override {
    communicator_.queue("all-gather", [&](ncclComm_t group, cudaStream_t stream) {
      return nccl().all_gather(shard.data, whole.data, shard.bytes(), ncclUint8, group, stream);
    });
  }

  [[nodiscard]] bool sums_bf16() const override { return true; }

 private:
  const GpuContext& context_;
  Communicator communicator_;
};

/// Between GPUs that lack peer access, NCCL goes through host memory. From 2.24 it shares that memory with
/// the driver's cuMem calls, and importing it can then fail with "Cuda failure 217". Its older way, through
/// /dev/shm, works. The ranks of one machine must choose alike, so the choice rests on all its GPUs.
void avoid_cumem_without_peer_access(const Warn& warn) {
  if (!all_gpus_have_peer_access()) set_nccl_default("NCCL_CUMEM_HOST_ENABLE", [] { return "0"; }, warn);
}

/// NCCL refuses two ranks on one GPU only if they are on one host. So each process poses as a host of its
/// own, and they talk through sockets on loopback.
void pose_as_separate_host() {
  setenv("NCCL_HOSTID", fmt::format("troupe-test-{}", getpid()).c_str(), 1);
  setenv("NCCL_NET", "Socket", 1);
  setenv("NCCL_SOCKET_IFNAME", "=lo", 1);
  setenv("NCCL_MNNVL_ENABLE", "0", 1);
}

}  // namespace

void choose_nccl_settings(const Warn& warn) {
  avoid_cumem_without_peer_access(warn);
  if (ranks_per_gpu() > 1) pose_as_separate_host();
}

std::string introduce_to_nccl(const GpuContext& context, compute::Rank rank) {
  const GpuContext::Scope scope{context, "starting NCCL"};
  if (const LibraryUse use = describe_nccl(); !use.loaded) {
    throw Unsupported{fmt::format("several GPUs need NCCL, and it does not load ({})", use.location)};
  }
  RankInfo info = this_process();
  info.gpu_uuid = context.gpu().uuid;
  info.nccl_version = nccl().version_code();
  if (rank.value == 0) {
    ncclUniqueId id{};
    check_nccl(nccl().new_id(&id), "make a group's id");
    info.group_id.assign(id.internal, sizeof id.internal);
  }
  return to_introduction(info);
}

std::unique_ptr<compute::Collective> join_nccl_group(const GpuContext& context,
                                                     std::shared_ptr<DeviceGroups> groups, compute::Rank rank,
                                                     std::span<const std::string> introductions,
                                                     std::chrono::milliseconds timeout) {
  const std::vector<RankInfo> rank_infos = read_introductions(introductions, ranks_per_gpu());
  if (rank.value >= rank_infos.size() || rank_infos[rank.value].gpu_uuid != context.gpu().uuid) {
    throw InvalidArgument{fmt::format("introduction {} of {} is not this device's; pass them in rank order",
                                      rank.value, rank_infos.size())};
  }
  return std::make_unique<NcclCollective>(context, std::move(groups), rank_infos, rank, timeout);
}

}  // namespace troupe::gpu
