#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>

#include "protocol/environment.hpp"

namespace troupe::detail {

/// The long-lived owner of one GPU. It knows the GPU by UUID alone, and never makes a CUDA context.
///
/// GPU-1 (one owner): the shares that it has granted never add up to more than the GPU.
class DeviceOwnerActor final : public Receiver {
 public:
  DeviceOwnerActor(Transport& transport, std::string uuid) : transport_{transport}, uuid_{std::move(uuid)} {}

  void on_frame(const Frame& frame) override { dispatch(DeviceOwnerInbox{}, frame, *this); }

  void on(Address from, const ClaimGpu& message) {
    GpuGranted answer{.lease = message.lease, .uuid = uuid_};
    if (message.amount > free_) {
      answer.failure = {ErrorCode::Unschedulable,
                        "GPU " + uuid_ + " has only " + to_string(Amounts{.gpus = free_}) + " free"};
    } else if (grants_.try_emplace(message.lease, message.amount).second) {
      free_ -= message.amount;
    }
    transport_.send(node_at(from.node), answer);
  }

  void on(Address /*from*/, const ReturnGpu& message) {
    if (const auto grant = grants_.extract(message.lease)) free_ += grant.mapped();
  }

 private:
  Transport& transport_;
  std::string uuid_;
  std::int64_t free_ = Amounts::unit;
  std::map<LeaseId, std::int64_t> grants_;
};

}  // namespace troupe::detail
