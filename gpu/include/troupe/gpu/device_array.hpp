#pragma once

// Link Troupe::troupe and Troupe::cuda. This header needs no CUDA toolkit.

#include <troupe/runtime/detail/device_block.hpp>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace troupe::detail {

std::unique_ptr<DeviceBackend> open_array_backend(const std::string& uuid);
/// Throws InvalidArgument for a negative length, and LimitExceeded if the product overflows.
std::uint64_t bytes_of_shape(std::span<const std::int64_t> shape, std::size_t element_bytes);

}  // namespace troupe::detail

namespace troupe::gpu {

/// The same type as cudaStream_t.
using CudaStream = CUstream_st*;

/// Elements in a GPU's memory, in row-major order. It can be an argument, a result or a part of either.
/// Copies share the elements, which are read-only once the array has been sent.
///
/// A reader on the same GPU maps the same memory. One with another GPU gets a copy there, and one with none
/// gets the elements in host memory. The pointer is valid while any copy of the array lives in that process,
/// and until the work that was queued on `stream()` by then has run.
template <class T>
  requires std::is_trivially_copyable_v<T>
class DeviceArray {
 public:
  using value_type = T;
  using Shape = std::vector<std::int64_t>;

  /// An empty handle. Using it throws InvalidArgument.
  DeviceArray() = default;

  /// Uninitialised elements on one of `context.gpus()`. Throws OutOfMemory if no other array can spill to
  /// make room.
  DeviceArray(const Context& context, Shape shape, std::size_t gpu = 0)
      : shape_{std::move(shape)},
        block_{detail::allocate_device_block(context, gpu, bytes(), &detail::open_array_backend)} {}

  /// A copy of `elements`. It has one dimension unless `shape` is given. In a process with no GPU, it stays
  /// on the host.
  static DeviceArray from_host(const Context& context, std::span<const T> elements, Shape shape = {},
                               std::size_t gpu = 0) {
    DeviceArray array;
    array.shape_ = shape.empty() ? Shape{static_cast<std::int64_t>(elements.size())} : std::move(shape);
    if (array.size() != elements.size()) {
      throw InvalidArgument{"the shape has " + std::to_string(array.size()) + " elements, and " +
                            std::to_string(elements.size()) + " were given"};
    }
    array.block_ =
        detail::upload_device_block(context, gpu, std::as_bytes(elements), &detail::open_array_backend);
    return array;
  }

  [[nodiscard]] bool valid() const { return block_ != nullptr; }
  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] std::size_t size() const { return bytes() / sizeof(T); }
  /// Whether the elements are in GPU memory. If not, `data()` points to host memory.
  [[nodiscard]] bool on_gpu() const { return block().backend() != nullptr; }

  /// A device pointer if `on_gpu()`, which host code must not dereference. Otherwise it is a host pointer. It
  /// does not wait for queued work.
  [[nodiscard]] const T* data() const { return static_cast<const T*>(block().data()); }
  /// Throws InvalidArgument once the array has been sent, or if it was received.
  [[nodiscard]] T* mutable_data() { return static_cast<T*>(block().mutable_data()); }

  /// The GPU's number for cudaSetDevice. This, `stream`, `begin_use_on` and `end_use_on` throw
  /// InvalidArgument unless `on_gpu()`.
  [[nodiscard]] int device() const { return backend().ordinal(); }
  /// Queue the kernels that read or write the array here. All of a process's arrays on one GPU have the same
  /// stream.
  [[nodiscard]] CudaStream stream() const { return backend().stream(); }
  /// Call this before queueing work on the array on your own stream. Later work on `own` then waits for what
  /// is already queued on `stream()`.
  void begin_use_on(CudaStream own) const { backend().order(stream(), own); }
  /// Call this after `begin_use_on` and after queueing your work on `own`, but before sending, reading or
  /// dropping the array. Later work on `stream()` then waits for yours.
  void end_use_on(CudaStream own) const { backend().order(own, stream()); }

  /// Waits for what is queued on `stream()`.
  [[nodiscard]] std::vector<T> to_host() const {
    std::vector<T> elements(size());
    block().copy_to_host(std::as_writable_bytes(std::span{elements}));
    return elements;
  }

  /// These two are for Troupe's own libraries.
  [[nodiscard]] detail::DeviceBlock& block() const {
    if (!block_) throw InvalidArgument{"an empty DeviceArray was used"};
    return *block_;
  }
  [[nodiscard]] detail::DeviceBackend& backend() const {
    if (!on_gpu())
      throw InvalidArgument{"this DeviceArray is in host memory, because this process has no GPU"};
    return *block().backend();
  }

  using PacksEmptyAsNil = void;
  static void describe_schema(detail::SchemaWriter& schema) {
    detail::describe_memory_layout<T>(schema);
    schema.add_part(detail::type_ref<Future<void>>());  // It can no more be stored than a future can.
  }
  template <class Packer>
  void msgpack_pack(Packer& packer) const {
    block_ ? packer.pack(std::pair{shape_, block_->send()}) : packer.pack_nil();
  }
  void msgpack_unpack(const msgpack::object& packed) {
    *this = {};
    if (packed.is_nil()) return;
    auto [shape, address] = packed.as<std::pair<Shape, detail::DeviceBlockAddress>>();
    shape_ = std::move(shape);
    if (address.bytes != bytes()) throw msgpack::type_error{};
    block_ = detail::receive_device_block(address, &detail::open_array_backend);
  }

 private:
  [[nodiscard]] std::uint64_t bytes() const { return detail::bytes_of_shape(shape_, sizeof(T)); }

  Shape shape_{0};
  std::shared_ptr<detail::DeviceBlock> block_;
};

}  // namespace troupe::gpu
