#include "node/device_owner.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <vector>

namespace troupe::detail {
namespace {

/// An array that has just been dropped stays held until the kernels that use it have run.
constexpr std::chrono::seconds release_timeout{5};
constexpr std::chrono::seconds spill_timeout{60};

}  // namespace

void DeviceOwnerActor::on_frame(const Frame& frame) {
  dispatch(DeviceOwnerInbox{}, frame, *this);
  for (const ProcessGone& gone : watcher_.deaths_in(frame)) on_death(gone.process);
  serve_requests();
}

void DeviceOwnerActor::on(Address from, const ClaimGpu& message) {
  GpuGranted answer{.lease = message.lease, .uuid = uuid_};
  if (message.amount > free_) {
    answer.failure = {ErrorCode::Unschedulable,
                      "GPU " + uuid_ + " has only " + to_string(Amounts{.gpus = free_}) + " free"};
  } else if (grants_.try_emplace(message.lease, message.amount).second) {
    free_ -= message.amount;
  }
  transport_.send(node_at(from.node), answer);
}

void DeviceOwnerActor::on(Address /*from*/, const ReturnGpu& message) {
  if (const auto grant = grants_.extract(message.lease)) free_ += grant.mapped();
}

void DeviceOwnerActor::on(Address from, const ReserveDeviceArray& message) {
  if (!store_bytes_) store_bytes_ = message.gpu_bytes / 2;
  if (message.bytes > *store_bytes_) {
    transport_.refuse(
        from, message.ticket,
        {ErrorCode::OutOfMemory, fmt::format("a device array takes {} bytes, and `gpu_store_bytes` is {}",
                                             message.bytes, *store_bytes_)});
    return;
  }
  watcher_.watch(from);
  requests_.push_back(
      {from, message.ticket, message.array, message.bytes, *store_bytes_ - message.bytes, clock_.now()});
}

void DeviceOwnerActor::on(Address from, const MakeDeviceRoom& message) {
  requests_.push_back(
      {.from = from, .ticket = message.ticket, .max_used = counts_.bytes - 1, .since = clock_.now()});
}

void DeviceOwnerActor::serve_requests() {
  for (; !requests_.empty(); requests_.pop_front()) {
    const RoomRequest& request = requests_.front();
    if (counts_.bytes <= request.max_used) {
      if (request.array) arrays_[request.array] = {request.bytes, {{request.from, 1}}, ++uses_};
      counts_.bytes += request.bytes;
      transport_.send(request.from, Reply{.ticket = request.ticket});
      continue;
    }
    if (!request.spill_failure) {
      const Duration timeout = spill_down_to(request.max_used) ? spill_timeout : release_timeout;
      if (!clock_.reached(request.since + timeout)) return;
    }
    transport_.refuse(request.from, request.ticket, shortage(request));
  }
}

bool DeviceOwnerActor::spill_down_to(std::uint64_t max_used) {
  std::uint64_t leaving = 0;
  std::vector<std::pair<std::uint64_t, ObjectId>> unheld;
  for (const auto& [array, entry] : arrays_) {
    if (entry.state == Entry::State::Spilling) leaving += entry.bytes;
    if (entry.state == Entry::State::OnGpu && entry.holders.empty())
      unheld.emplace_back(entry.last_use, array);
  }
  std::ranges::sort(unheld);
  for (const auto& [last_use, array] : unheld) {
    if (counts_.bytes - leaving <= max_used) break;
    Entry& entry = arrays_.at(array);
    entry.state = Entry::State::Spilling;
    leaving += entry.bytes;
    transport_.send(array.owner, SpillDeviceArray{array});
  }
  return leaving > 0;
}

Failure DeviceOwnerActor::shortage(const RoomRequest& request) const {
  const std::string why =
      request.spill_failure ? request.spill_failure->message : "the arrays that are in use cannot spill";
  return {ErrorCode::OutOfMemory,
          fmt::format("GPU {} has {} bytes of device arrays (`gpu_store_bytes` is {}), and {}", uuid_,
                      counts_.bytes, store_bytes_.value_or(0), why)};
}

void DeviceOwnerActor::on(Address from, const HoldDeviceArray& message) {
  const auto found = arrays_.find(message.array);
  const bool is_on_gpu = found != arrays_.end() && found->second.state == Entry::State::OnGpu;
  if (is_on_gpu) {
    ++found->second.holders[from];
    found->second.last_use = ++uses_;
    watcher_.watch(from);
  }
  transport_.answer(from, message, is_on_gpu);
}

void DeviceOwnerActor::on(Address from, const ReleaseDeviceArray& message) {
  const auto found = arrays_.find(message.array);
  if (found == arrays_.end()) return;
  if (--found->second.holders[from] <= 0) found->second.holders.erase(from);
  remove_if_gone(message.array);
}

void DeviceOwnerActor::on(Address /*from*/, const DeviceArrayFreed& message) {
  const auto found = arrays_.find(message.array);
  if (found == arrays_.end()) return;
  if (found->second.state == Entry::State::Spilling) counts_.spilled_bytes += found->second.bytes;
  found->second.state = Entry::State::Freed;
  remove_if_gone(message.array);
}

void DeviceOwnerActor::on(Address /*from*/, const DeviceSpillFailed& message) {
  const auto found = arrays_.find(message.array);
  if (found == arrays_.end()) return;
  found->second.state = Entry::State::OnGpu;
  found->second.last_use = ++uses_;
  if (!requests_.empty()) requests_.front().spill_failure = message.failure;
}

void DeviceOwnerActor::remove_if_gone(ObjectId array) {
  const Entry& entry = arrays_.at(array);
  if (entry.state != Entry::State::Freed || !entry.holders.empty()) return;
  counts_.bytes -= entry.bytes;
  arrays_.erase(array);
}

void DeviceOwnerActor::on_death(Address process) {
  std::erase_if(requests_, [&](const RoomRequest& request) { return request.from == process; });
  for (auto next = arrays_.begin(); next != arrays_.end();) {
    auto& [array, entry] = *next++;
    entry.holders.erase(process);
    if (array.owner == process) entry.state = Entry::State::Freed;
    remove_if_gone(array);
  }
}

void DeviceOwnerActor::on(Address from, const AskDeviceStats& message) {
  counts_.arrays = arrays_.size();
  transport_.answer(from, message, counts_);
}

}  // namespace troupe::detail
