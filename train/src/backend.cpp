#include "backend.hpp"

#include <troupe/compute/cpu_device.hpp>
#include <troupe/compute/shared_memory.hpp>
#include <troupe/runtime/error.hpp>

#include <algorithm>
#include <optional>

namespace troupe::train {
namespace {

class CpuBackend final : public RankBackend {
 public:
  explicit CpuBackend(const RankOptions& options)
      : options_{options},
        device_{compute::make_cpu_device(
            std::max<std::size_t>(1, compute::usable_cores() / options.ranks_on_machine))} {
    if (options.ranks_on_machine != options.world.value) {
      throw Unsupported{
          "CPU workers exchange gradients through shared memory, so they must all be on one machine"};
    }
    if (options.rank.value == 0) group_.emplace(options.world);
  }

  compute::Device& device() override { return *device_; }
  std::string introduction() override { return group_ ? group_->address() : ""; }

  std::unique_ptr<compute::Collective> connect(const std::vector<std::string>& introductions) override {
    return compute::SharedMemoryGroup::join(introductions.at(0), options_.rank, options_.timeout);
  }

 private:
  RankOptions options_;
  std::unique_ptr<compute::Device> device_;
  std::optional<compute::SharedMemoryGroup> group_;
};

void refuse_cuda(DeviceChoice asked) {
  if (asked == DeviceChoice::Cuda) throw Unsupported{"the device \"cuda\" is not supported yet; use \"cpu\""};
}

}  // namespace

BackendChoice choose_backend(DeviceChoice asked, std::size_t /*ranks*/,
                             const std::vector<NodeInfo>& /*nodes*/) {
  refuse_cuda(asked);
  return {.notice =
              asked == DeviceChoice::Auto ? "device \"auto\" chose the CPU: CUDA is not supported yet" : ""};
}

std::unique_ptr<RankBackend> open_rank_backend(const RankOptions& options) {
  refuse_cuda(options.device);
  return std::make_unique<CpuBackend>(options);
}

std::unique_ptr<compute::Device> open_local_device(DeviceChoice asked) {
  refuse_cuda(asked);
  return compute::make_cpu_device(compute::usable_cores());
}

}  // namespace troupe::train
