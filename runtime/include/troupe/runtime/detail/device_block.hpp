#pragma once

// The bytes of a device array, as one process has them. <troupe/gpu/device_array.hpp> gives them a type.

#include <troupe/runtime/array.hpp>
#include <troupe/runtime/context.hpp>
#include <troupe/runtime/detail/device_backend.hpp>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

namespace troupe {

/// The device arrays on one GPU, as its owner counts them.
struct DeviceStoreStats {
  std::uint64_t bytes = 0;
  std::uint64_t arrays = 0;
  std::uint64_t spilled_bytes = 0;  ///< Moved to the host for lack of room, since the node started.
};

/// `gpu` is a UUID from `NodeInfo::gpus`. Throws NotFound if no live node has it.
[[nodiscard]] DeviceStoreStats device_store_stats(const Context& context, const std::string& gpu);

}  // namespace troupe

namespace troupe::detail {

/// What another process needs to find the bytes.
struct DeviceBlockAddress {
  Future<Array<std::byte>> on_host;  ///< Settles once a reader wants it.
  std::string gpu;                   ///< Empty if the bytes have only been on the host.
  std::uint64_t bytes = 0;

  MSGPACK_DEFINE(on_host, gpu, bytes)
};

class DeviceBlock {
 public:
  virtual ~DeviceBlock() = default;

  [[nodiscard]] virtual const void* data() const = 0;
  /// Throws InvalidArgument once the block has been sent.
  [[nodiscard]] virtual void* mutable_data() const = 0;
  /// Null if the bytes are in host memory.
  [[nodiscard]] virtual DeviceBackend* backend() const = 0;
  /// Waits for what is queued on the stream.
  virtual void copy_to_host(std::span<std::byte> to) const = 0;
  /// Between these two, another library may work on the bytes on that stream. Only for a block on a GPU.
  virtual void add_stream(CUstream_st* /*stream*/) {}
  virtual void remove_stream(CUstream_st* /*stream*/) {}
  /// Ends the writing: readers get the bytes once what is queued on the stream now has run.
  virtual DeviceBlockAddress send() = 0;
};

/// `gpu` is a position in `Context::gpus()`.
std::shared_ptr<DeviceBlock> allocate_device_block(const Context& context, std::size_t gpu,
                                                   std::uint64_t bytes, OpenDeviceBackend open);
/// In a process with no GPU, the block stays in host memory.
std::shared_ptr<DeviceBlock> upload_device_block(const Context& context, std::size_t gpu,
                                                 std::span<const std::byte> bytes, OpenDeviceBackend open);
/// Throws ObjectLost if the producer has ended.
std::shared_ptr<DeviceBlock> receive_device_block(const DeviceBlockAddress& address, OpenDeviceBackend open);

}  // namespace troupe::detail
