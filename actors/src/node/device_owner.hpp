#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "protocol/environment.hpp"

namespace troupe::detail {

/// The long-lived owner of one GPU. It grants shares of it, counts the device arrays on it, and has them
/// spill when room is short. It knows the GPU by UUID alone, and never makes a CUDA context.
///
/// GPU-1 (one owner): the shares that it has granted never add up to more than the GPU.
/// GPU-2 (counted): an array's bytes count until its producer has freed it, and no process has it mapped.
class DeviceOwnerActor final : public Receiver {
 public:
  /// Without `store_bytes`, arrays may take half of the GPU.
  DeviceOwnerActor(Transport& transport, Clock& clock, std::string uuid,
                   std::optional<std::uint64_t> store_bytes = {})
      : transport_{transport},
        clock_{clock},
        watcher_{transport},
        uuid_{std::move(uuid)},
        store_bytes_{store_bytes} {}

  void on_frame(const Frame& frame) override;
  void on_time() override { serve_requests(); }

  void on(Address from, const ClaimGpu& message);
  void on(Address from, const ReturnGpu& message);
  void on(Address from, const ReserveDeviceArray& message);
  void on(Address from, const MakeDeviceRoom& message);
  void on(Address from, const HoldDeviceArray& message);
  void on(Address from, const ReleaseDeviceArray& message);
  void on(Address from, const DeviceArrayFreed& message);
  void on(Address from, const DeviceSpillFailed& message);
  void on(Address from, const AskDeviceStats& message);

 private:
  struct Entry {
    enum class State : std::uint8_t { OnGpu, Spilling, Freed };

    std::uint64_t bytes = 0;
    std::map<Address, int> holders;
    std::uint64_t last_use = 0;
    State state = State::OnGpu;
  };

  struct RoomRequest {
    Address from;
    Ticket ticket{};
    ObjectId array;  ///< Empty for MakeDeviceRoom.
    std::uint64_t bytes = 0;
    std::uint64_t max_used = 0;  ///< It is met once no more than this is in use.
    Time since;
    std::optional<Failure> spill_failure;
  };

  void serve_requests();
  /// Returns whether any array is on its way off the GPU.
  bool spill_down_to(std::uint64_t max_used);
  [[nodiscard]] Failure shortage(const RoomRequest& request) const;
  void remove_if_gone(ObjectId array);
  void on_death(Address process);

  Transport& transport_;
  Clock& clock_;
  Watcher watcher_;
  std::string uuid_;
  std::int64_t free_ = Amounts::unit;
  std::map<LeaseId, std::int64_t> grants_;

  std::optional<std::uint64_t> store_bytes_;
  std::map<ObjectId, Entry> arrays_;
  std::deque<RoomRequest> requests_;
  DeviceCounts counts_;
  std::uint64_t uses_ = 0;
};

}  // namespace troupe::detail
