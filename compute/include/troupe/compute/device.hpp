#pragma once

#include <troupe/compute/kernels.hpp>
#include <troupe/compute/tensor.hpp>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <typeindex>
#include <unordered_map>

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

  /// Queues an op on `Stream::Compute`; see op.hpp. Its tensors are in `Memory::Device`. Throws Unsupported
  /// if this device has no kernel for it.
  template <class Op>
  void run(const Op& op) {
    check(op);
    if constexpr (requires { launch(op); }) {
      launch(op);
    } else {
      launch_added(op);
    }
  }

  /// Gives this device a kernel for an op, in place of any earlier one. `kernel(op)` gets arguments that have
  /// passed `check`, and that may have no rows or no elements.
  template <class Op, class Kernel>
  void add_op(Kernel kernel) {
    kernels_[typeid(Op)] = [kernel](const void* op) { kernel(*static_cast<const Op*>(op)); };
  }

  /// Whether `add_op` has been called for it.
  template <class Op>
  [[nodiscard]] bool has_op() const {
    return kernels_.contains(typeid(Op));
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
  /// Implements `copy`, by queueing a copy of `bytes` bytes on `stream`. `bytes` is not 0. Each pointer may
  /// be to device or host memory. It need not wait for the copy to finish.
  virtual void copy_bytes(Stream stream, const void* from, void* to, std::size_t bytes) = 0;

  // A subclass may override these in place of calling `add_op`. No other op has such a method.
  virtual void launch(const Zero& op) { launch_added(op); }
  virtual void launch(const Convert& op) { launch_added(op); }
  virtual void launch(const Add& op) { launch_added(op); }
  virtual void launch(const Sum& op) { launch_added(op); }
  virtual void launch(const Embed& op) { launch_added(op); }
  virtual void launch(const EmbedBackward& op) { launch_added(op); }
  virtual void launch(const LayerNorm& op) { launch_added(op); }
  virtual void launch(const LayerNormBackward& op) { launch_added(op); }
  virtual void launch(const Linear& op) { launch_added(op); }
  virtual void launch(const LinearBackward& op) { launch_added(op); }
  virtual void launch(const Attention& op) { launch_added(op); }
  virtual void launch(const AttentionBackward& op) { launch_added(op); }
  virtual void launch(const CrossEntropy& op) { launch_added(op); }
  virtual void launch(const AdamW& op) { launch_added(op); }
  virtual void launch(const CopyColumns& op) { launch_added(op); }
  virtual void launch(const SwiGlu& op) { launch_added(op); }
  virtual void launch(const SwiGluBackward& op) { launch_added(op); }
  virtual void launch(const Rotate& op) { launch_added(op); }
  virtual void launch(const RotateBackward& op) { launch_added(op); }
  virtual void launch(const FillCache& op) { launch_added(op); }
  virtual void launch(const CachedAttention& op) { launch_added(op); }

 private:
  template <class Op>
  void launch_added(const Op& op) {
    kernel_for(typeid(Op), Op::name)(&op);
  }
  [[nodiscard]] const std::function<void(const void*)>& kernel_for(std::type_index op,
                                                                   const char* op_name) const;

  std::unordered_map<std::type_index, std::function<void(const void*)>> kernels_;
};

}  // namespace troupe::compute
