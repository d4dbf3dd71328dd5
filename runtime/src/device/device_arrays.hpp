#pragma once

#include <troupe/runtime/detail/device_block.hpp>

#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "device/array_server.hpp"

namespace troupe::detail {

/// Makes a process's device arrays, and brings in those of others. Called without the loop's lock, except for
/// `server`.
class DeviceArrays {
 public:
  explicit DeviceArrays(Core& core) : core_{core} {}

  /// Only in a worker that has made or mapped an array.
  DeviceArrayServer& server() { return server_.value(); }

  std::shared_ptr<DeviceBlock> allocate(std::size_t position, std::uint64_t bytes, OpenDeviceBackend open);
  std::shared_ptr<DeviceBlock> upload(std::size_t position, std::span<const std::byte> bytes,
                                      OpenDeviceBackend open);
  std::shared_ptr<DeviceBlock> receive(const DeviceBlockAddress& address, OpenDeviceBackend open);

 private:
  struct Gpu {
    std::unique_ptr<DeviceBackend> backend;
    std::uint32_t index = 0;  ///< On its node.
  };

  Gpu& gpu_at(std::size_t position, OpenDeviceBackend open);
  std::unique_ptr<DeviceMemory> allocate_memory(const Gpu& gpu, std::uint64_t bytes);
  /// These two return null if the array is no longer on its GPU.
  std::shared_ptr<DeviceBlock> map(const DeviceBlockAddress& address, const Gpu& gpu);
  std::shared_ptr<DeviceMemory> map_from_producer(ObjectId array, std::uint64_t bytes,
                                                  DeviceBackend& backend);

  Core& core_;
  std::mutex mutex_;  ///< Guards the opening of GPUs.
  std::map<std::size_t, Gpu> gpus_;
  std::optional<DeviceArrayServer> server_;
};

}  // namespace troupe::detail
