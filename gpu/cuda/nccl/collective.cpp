#include <troupe/runtime/error.hpp>

#include <fmt/core.h>

#include "collectives.hpp"
#include "communicator.hpp"

namespace troupe::gpu {
namespace {

class NcclCollective final : public compute::Collective {
 public:
  NcclCollective(const GpuContext& context, const std::vector<Member>& members, compute::Rank rank,
                 std::chrono::milliseconds timeout)
      : Collective{rank, compute::WorldSize{members.size()}},
        context_{context},
        communicator_{context, members, rank, timeout} {}

  void synchronize(compute::Event event) override { communicator_.await(context_.event(event)); }

 protected:
  void queue_all_reduce(const compute::Tensor& values) override {
    communicator_.queue("all-reduce", [&](ncclComm_t group, cudaStream_t stream) {
      return nccl().all_reduce(values.data, values.data, values.size(), ncclFloat32, ncclSum, group, stream);
    });
  }

  void queue_reduce_scatter(const compute::Tensor& whole, const compute::Tensor& shard) override {
    communicator_.queue("reduce-scatter", [&](ncclComm_t group, cudaStream_t stream) {
      return nccl().reduce_scatter(whole.data, shard.data, shard.size(), ncclFloat32, ncclSum, group, stream);
    });
  }

  void queue_all_gather(const compute::Tensor& shard, const compute::Tensor& whole) override {
    communicator_.queue("all-gather", [&](ncclComm_t group, cudaStream_t stream) {
      return nccl().all_gather(shard.data, whole.data, shard.bytes(), ncclUint8, group, stream);
    });
  }

 private:
  const GpuContext& context_;
  Communicator communicator_;
};

}  // namespace

std::string introduce_to_nccl(const GpuContext& context, compute::Rank rank) {
  if (const LibraryUse use = describe_nccl(); !use.loaded) {
    throw Unsupported{fmt::format("several GPUs need NCCL, and it does not load ({})", use.location)};
  }
  Member member = this_process();
  member.gpu_uuid = context.gpu().uuid;
  member.nccl_version = nccl().version_code();
  if (rank.value == 0) {
    context.make_current();
    ncclUniqueId id{};
    check_nccl(nccl().new_id(&id), "make a group's id");
    member.group_id.assign(id.internal, sizeof id.internal);
  }
  return to_introduction(member);
}

std::unique_ptr<compute::Collective> join_nccl_group(const GpuContext& context, compute::Rank rank,
                                                     std::span<const std::string> introductions,
                                                     std::chrono::milliseconds timeout) {
  const std::vector<Member> members = read_introductions(introductions);
  if (rank.value >= members.size() || members[rank.value].gpu_uuid != context.gpu().uuid) {
    throw InvalidArgument{fmt::format("introduction {} of {} is not this device's; pass them in rank order",
                                      rank.value, members.size())};
  }
  return std::make_unique<NcclCollective>(context, members, rank, timeout);
}

}  // namespace troupe::gpu
