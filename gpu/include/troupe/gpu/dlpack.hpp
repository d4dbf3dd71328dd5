#pragma once

// Device arrays as DLPack tensors, for PyTorch and other libraries. It needs DLPack's header: libdlpack-dev
// in Debian.

#include <troupe/compute/tensor.hpp>
#include <troupe/gpu/device_array.hpp>

#include <dlpack/dlpack.h>

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>

namespace troupe::detail {

template <class T>
constexpr DLDataType dlpack_type() {
  constexpr bool is_bfloat = std::is_same_v<T, compute::BFloat16>;
  static_assert(is_bfloat || (std::is_arithmetic_v<T> && !std::is_same_v<T, bool>),
                "troupe: DLPack takes arrays of integers, floating-point numbers or BFloat16");
  constexpr DLDataTypeCode whole_number = std::is_signed_v<T> ? kDLInt : kDLUInt;
  constexpr DLDataTypeCode number = std::is_floating_point_v<T> ? kDLFloat : whole_number;
  return {static_cast<std::uint8_t>(is_bfloat ? kDLBfloat : number), 8 * sizeof(T), 1};
}

inline void check_dlpack_layout(const DLTensor& tensor, DLDataType wanted) {
  const DLDataType type = tensor.dtype;
  if (type.code != wanted.code || type.bits != wanted.bits || type.lanes != wanted.lanes) {
    throw TypeMismatch{"the DLPack tensor has type code " + std::to_string(type.code) + " with " +
                       std::to_string(type.bits) + " bits, and the array has code " +
                       std::to_string(wanted.code) + " with " + std::to_string(wanted.bits)};
  }
  std::int64_t stride = 1;
  for (int axis = tensor.ndim - 1; axis >= 0 && tensor.strides != nullptr; stride *= tensor.shape[axis--]) {
    if (tensor.shape[axis] > 1 && stride != 0 && tensor.strides[axis] != stride)
      throw InvalidArgument{"the DLPack tensor is not contiguous in row-major order; make it so first"};
  }
}

}  // namespace troupe::detail

namespace troupe::gpu {

/// A view with no copy, which keeps the array alive until its deleter is called. Do not write to it once the
/// array has been sent. If its user works on another stream than `array.stream()`, name that; it must outlive
/// the tensor.
template <class T>
[[nodiscard]] DLManagedTensor* to_dlpack(const DeviceArray<T>& array,
                                         std::optional<CudaStream> stream = std::nullopt) {
  struct Exported {
    DeviceArray<T> array;
    std::optional<CudaStream> stream;
    DLManagedTensor managed{.dl_tensor = {.device = {kDLCPU, 0}}};
  };
  auto exported = std::make_unique<Exported>(Exported{array, array.on_gpu() ? stream : std::nullopt});
  if (exported->stream) array.block().add_stream(*stream);
  DLTensor& tensor = exported->managed.dl_tensor;
  tensor.data = const_cast<T*>(array.data());  // DLPack has no const.
  if (array.on_gpu()) tensor.device = {kDLCUDA, array.device()};
  tensor.ndim = static_cast<int>(array.shape().size());
  tensor.dtype = detail::dlpack_type<T>();
  tensor.shape = const_cast<std::int64_t*>(exported->array.shape().data());
  exported->managed.manager_ctx = exported.get();
  exported->managed.deleter = [](DLManagedTensor* managed) {
    const std::unique_ptr<Exported> ended{static_cast<Exported*>(managed->manager_ctx)};
    try {
      if (ended->stream) ended->array.block().remove_stream(*ended->stream);
    } catch (const Error&) {  // NOLINT(*-empty-catch): a lost GPU runs nothing more.
    }
  };
  return &exported.release()->managed;
}

/// A view of a matrix that is in `place`, such as a layer's weights. It owns only itself.
[[nodiscard]] inline DLManagedTensor* to_dlpack(const compute::Tensor& matrix, DLDevice place = {kDLCPU, 0}) {
  struct Exported {
    std::array<std::int64_t, 2> shape;
    DLManagedTensor managed{.dl_tensor = {.device = {kDLCPU, 0}}};
  };
  if (!matrix.present()) throw InvalidArgument{"to_dlpack was given an absent tensor"};
  constexpr std::array types{detail::dlpack_type<float>(), detail::dlpack_type<compute::BFloat16>(),
                             detail::dlpack_type<std::int32_t>()};
  auto exported = std::make_unique<Exported>(
      Exported{{static_cast<std::int64_t>(matrix.rows), static_cast<std::int64_t>(matrix.cols)}});
  exported->managed.dl_tensor = {matrix.data, place, 2, types.at(static_cast<std::size_t>(matrix.type)),
                                 exported->shape.data()};
  exported->managed.manager_ctx = exported.get();
  exported->managed.deleter = [](DLManagedTensor* managed) {
    const std::unique_ptr<Exported> ended{static_cast<Exported*>(managed->manager_ctx)};
  };
  return &exported.release()->managed;
}

/// A copy of a contiguous tensor, which is on the host or on that one of `context.gpus()`. Other processes
/// cannot map another library's memory, hence the copy. It is ordered after the work on `stream`, and that
/// stream's later work after it, so the tensor can be freed at once in that stream's order.
template <class T>
[[nodiscard]] DeviceArray<T> from_dlpack(const Context& context, const DLTensor& tensor,
                                         std::optional<CudaStream> stream = std::nullopt,
                                         std::size_t gpu = 0) {
  detail::check_dlpack_layout(tensor, detail::dlpack_type<T>());
  typename DeviceArray<T>::Shape shape{tensor.shape, tensor.shape + tensor.ndim};
  const std::size_t bytes = detail::bytes_of_shape(shape, sizeof(T));
  const auto* elements =
      reinterpret_cast<const T*>(static_cast<const char*>(tensor.data) + tensor.byte_offset);
  // A copy to pinned memory may still be queued on the stream.
  const bool is_pinned = tensor.device.device_type == kDLCUDAHost;
  if (tensor.device.device_type == kDLCPU || (is_pinned && !stream))
    return DeviceArray<T>::from_host(context, {elements, bytes / sizeof(T)}, std::move(shape), gpu);
  if (tensor.device.device_type != kDLCUDA && !is_pinned)
    throw Unsupported{"the DLPack tensor is neither on the host nor on a CUDA GPU"};
  if (!stream)
    throw InvalidArgument{
        "from_dlpack needs the stream on which a GPU's tensor is written; CUDA's default is nullptr"};

  DeviceArray<T> array{context, std::move(shape), gpu};
  if (!is_pinned && tensor.device.device_id != array.device()) {
    throw InvalidArgument{"the DLPack tensor is on CUDA device " + std::to_string(tensor.device.device_id) +
                          ", and the array is to be on " + std::to_string(array.device())};
  }
  array.end_use_on(*stream);
  array.backend().copy_on_device(array.mutable_data(), elements, bytes);
  array.begin_use_on(*stream);
  return array;
}

}  // namespace troupe::gpu
