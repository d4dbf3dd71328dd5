#pragma once

// What device arrays need of a GPU. The CUDA module provides it. All of it is callable from any thread.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

struct CUstream_st;

namespace troupe::detail {

/// GPU memory that is mapped in this process. It lasts while any process has it mapped, whichever made it.
class DeviceMemory {
 public:
  virtual ~DeviceMemory() = default;
  [[nodiscard]] virtual void* data() const = 0;
  /// A new descriptor by which another process can map it.
  [[nodiscard]] virtual int export_descriptor() const = 0;
};

/// A point in a stream.
class DeviceEvent {
 public:
  virtual ~DeviceEvent() = default;
  /// Does not block. Throws DeviceLost if the work before it has failed.
  [[nodiscard]] virtual bool has_passed() const = 0;
};

class DeviceBackend {
 public:
  virtual ~DeviceBackend() = default;

  [[nodiscard]] virtual int ordinal() const = 0;
  [[nodiscard]] virtual std::uint64_t total_bytes() const = 0;
  /// What an allocation of that size takes.
  [[nodiscard]] virtual std::uint64_t footprint(std::uint64_t bytes) const = 0;
  /// The one stream on which this process uses that GPU's arrays.
  [[nodiscard]] virtual CUstream_st* stream() const = 0;

  /// Throws OutOfMemory.
  virtual std::unique_ptr<DeviceMemory> allocate(std::uint64_t bytes) = 0;
  virtual std::unique_ptr<DeviceMemory> map(int descriptor, std::uint64_t bytes) = 0;

  /// The end of what is queued on `stream()` now.
  virtual std::unique_ptr<DeviceEvent> record() = 0;
  /// Makes `later` wait for what is queued on `earlier` now. The host does not wait.
  virtual void order(CUstream_st* earlier, CUstream_st* later) = 0;

  /// Queues a copy on `stream()`.
  virtual void copy_on_device(void* to, const void* from, std::size_t bytes) = 0;
  /// These two go through pinned memory, on a stream of their own, and return when the copy is whole.
  virtual void upload(void* to, std::span<const std::byte> from) = 0;
  virtual void download(std::span<std::byte> to, const void* from, const DeviceEvent& written) = 0;
};

using OpenDeviceBackend = std::unique_ptr<DeviceBackend> (*)(const std::string& uuid);

}  // namespace troupe::detail
