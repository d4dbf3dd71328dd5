#include <utility>

#include "collectives.hpp"

namespace troupe::gpu {
namespace {

class SingleRankCollective final : public compute::Collective {
 public:
  SingleRankCollective(compute::Device& device, std::shared_ptr<DeviceGroups> groups,
                       std::chrono::milliseconds timeout)
      : Collective{compute::Rank{0}, compute::WorldSize{1}},
        device_{device},
        groups_{std::move(groups)},
        timeout_{timeout} {}

  void synchronize(compute::Event event) override {
    device_.synchronize(event, timeout_);
    groups_->throw_if_any_rank_failed();  // NCCL-4
  }

 protected:
  void queue_all_reduce(const compute::Tensor& /*values*/) override {}
  void queue_reduce_scatter(const compute::Tensor& whole, const compute::Tensor& shard) override {
    pass(whole, shard);
  }
  void queue_all_gather(const compute::Tensor& shard, const compute::Tensor& whole) override {
    pass(shard, whole);
  }
  [[nodiscard]] bool sums_bf16() const override { return true; }

 private:
  void pass(const compute::Tensor& from, const compute::Tensor& to) {
    if (from.data != to.data) device_.copy(compute::Stream::Collective, from, to);
  }

  compute::Device& device_;
  std::shared_ptr<DeviceGroups> groups_;
  std::chrono::milliseconds timeout_;
};

}  // namespace

std::unique_ptr<compute::Collective> make_single_rank_collective(compute::Device& device,
                                                                 std::shared_ptr<DeviceGroups> groups,
                                                                 std::chrono::milliseconds timeout) {
  return std::make_unique<SingleRankCollective>(device, std::move(groups), timeout);
}

}  // namespace troupe::gpu
