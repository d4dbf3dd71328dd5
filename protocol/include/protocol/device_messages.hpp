#pragma once

// Device arrays: between workers, the owners of their GPUs, and the placement actor.

#include <algorithm>
#include <cstdint>
#include <string>

#include "protocol/rpc.hpp"

namespace troupe::detail {

/// The id of a device array's object tells where the array is and how large, so that a caller can place a
/// task by the references of its arguments alone. From the top, its serial has a set bit, 8 bits for the
/// GPU's index on the owner's node, 16 for the size in MiB, and a counter.
struct DeviceArrayId {
  ObjectId id;

  static std::uint64_t serial_for(std::uint32_t gpu, std::uint64_t bytes, std::uint64_t counter) {
    const std::uint64_t mebibytes = std::min<std::uint64_t>((bytes >> 20U) + 1, UINT16_MAX);
    return mark | (std::uint64_t{gpu} << 55U) | (mebibytes << 39U) | counter;
  }
  static bool is_one(ObjectId id) { return (id.serial & mark) != 0; }

  [[nodiscard]] std::uint32_t gpu() const { return static_cast<std::uint8_t>(id.serial >> 55U); }
  [[nodiscard]] std::uint64_t rough_bytes() const {
    return std::uint64_t{static_cast<std::uint16_t>(id.serial >> 39U)} << 20U;
  }

  static constexpr std::uint64_t mark = std::uint64_t{1} << 63U;
};

/// Within a Demand, this label holds the index of the GPU on `data_node` that has the arguments.
inline constexpr const char* data_gpu_label = "troupe.data_gpu";

/// Adds that label to the sender's next RequestLease. An earlier release would take it for one that no node
/// has.
struct PreferGpu {
  std::string gpu;
};

/// To a node. The answer is the GPU's index there.
struct FindGpu {
  using Response = std::uint32_t;
  Ticket ticket{};
  std::string uuid;
};

// To a device owner.

/// Answered once there is room, for which other arrays may spill. The sender then holds the array.
struct ReserveDeviceArray {
  using Response = Nothing;
  Ticket ticket{};
  ObjectId array;
  std::uint64_t bytes = 0;
  std::uint64_t gpu_bytes = 0;  ///< All of the GPU's memory.
};
/// From a producer whose allocation has failed. Answered once an array has spilled; fails if none can.
struct MakeDeviceRoom {
  using Response = Nothing;
  Ticket ticket{};
};
/// An array does not spill while it is held. The answer is false if it has left the GPU.
struct HoldDeviceArray {
  using Response = bool;
  Ticket ticket{};
  ObjectId array;
};
struct ReleaseDeviceArray {
  ObjectId array;
};
/// From the producer, which has let go of the memory: the array has spilled, or nobody refers to it.
struct DeviceArrayFreed {
  ObjectId array;
};
struct DeviceSpillFailed {
  ObjectId array;
  Failure failure;
};
struct DeviceCounts {
  std::uint64_t bytes = 0;
  std::uint64_t arrays = 0;
  std::uint64_t spilled_bytes = 0;
};
struct AskDeviceStats {
  using Response = DeviceCounts;
  Ticket ticket{};
};

/// From a device owner to a producer.
struct SpillDeviceArray {
  ObjectId array;
};

}  // namespace troupe::detail
