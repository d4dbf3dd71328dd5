#pragma once

#include <troupe/compute/kernels.hpp>
#include <troupe/compute/tensor.hpp>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>

namespace troupe::compute {

enum class Memory : std::uint8_t {
  Device,  ///< What kernels and collectives work on.
  Host,    ///< Readable by the host, and pinned so that copies to and from it do not block.
};

/// A device's queues. Each runs its work in order; only events order one against another.
enum class Stream : std::uint8_t {
  Compute,     ///< Every kernel.
  Transfer,    ///< Copies that should overlap kernels.
  Collective,  ///< Every operation of a Collective.
};

/// A point in a stream, from `Device::make_event`. It lives as long as its device.
enum class Event : std::uint32_t {};

/// One processor and its memory, used by one thread at a time.
///
/// Calls queue work and may return before it runs, so a failure can surface in a later call. It is
/// DeviceLost if the device can no longer be used.
///
/// A device owns the scratch space and plans that its kernels need. It may make them when it first
/// meets a kernel at some shape, and reuses them afterwards, so a repeated step allocates nothing.
class Device {
 public:
  Device() = default;
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  virtual ~Device() = default;

  /// For people, such as "CPU (AVX2, 2 threads)".
  [[nodiscard]] virtual std::string name() const = 0;

  /// Uninitialised memory on a multiple of `alignment`, never null. May block. Throws OutOfMemory.
  [[nodiscard]] virtual Buffer allocate(std::size_t bytes, Memory memory) = 0;

  /// Queues a kernel of kernels.hpp on `Stream::Compute`. Its tensors are in `Memory::Device`.
  template <class Kernel>
  void run(const Kernel& kernel) {
    check(kernel);
    launch(kernel);
  }

  /// Queues a copy between tensors of one type and size, each in either kind of Memory or in ordinary
  /// host memory (which may block). The host leaves both alone until a later event has finished.
  void copy(Stream stream, const Tensor& from, const Tensor& to);

  /// A new event, which counts as finished until it is first recorded.
  [[nodiscard]] virtual Event make_event() = 0;

  /// Moves `event` to the present end of `stream`. Earlier calls of `wait` are not affected.
  virtual void record(Stream stream, Event event) = 0;

  /// Holds back later work on `stream` until `event` has finished. Does not block the host.
  virtual void wait(Stream stream, Event event) = 0;

  /// Blocks the host until `event` has finished, or throws Timeout. If the event comes after an
  /// operation of a Collective, call `Collective::synchronize`, which also watches the other ranks.
  virtual void synchronize(Event event, std::chrono::milliseconds timeout) = 0;

 protected:
  virtual void copy_bytes(Stream stream, const void* from, void* to, std::size_t bytes) = 0;

  // The arguments have passed `check`. They may have no rows or no elements.
  virtual void launch(const Zero& kernel) = 0;
  virtual void launch(const Convert& kernel) = 0;
  virtual void launch(const Add& kernel) = 0;
  virtual void launch(const Sum& kernel) = 0;
  virtual void launch(const Embed& kernel) = 0;
  virtual void launch(const EmbedBackward& kernel) = 0;
  virtual void launch(const LayerNorm& kernel) = 0;
  virtual void launch(const LayerNormBackward& kernel) = 0;
  virtual void launch(const Linear& kernel) = 0;
  virtual void launch(const LinearBackward& kernel) = 0;
  virtual void launch(const Attention& kernel) = 0;
  virtual void launch(const AttentionBackward& kernel) = 0;
  virtual void launch(const CrossEntropy& kernel) = 0;
  virtual void launch(const AdamW& kernel) = 0;

  // Only Llamas and generation need these. They throw Unsupported unless overridden.
  virtual void launch(const CopyColumns& kernel);
  virtual void launch(const SwiGlu& kernel);
  virtual void launch(const SwiGluBackward& kernel);
  virtual void launch(const Rotate& kernel);
  virtual void launch(const RotateBackward& kernel);
  virtual void launch(const FillCache& kernel);
  virtual void launch(const CachedAttention& kernel);
};

}  // namespace troupe::compute
