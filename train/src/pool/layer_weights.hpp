#pragma once

#include <troupe/compute/tensor.hpp>
#include <troupe/gpu/device_array.hpp>

#include <thread>
#include <vector>

namespace troupe::train {

/// The trained parameters of one layer on their way from a trainer to engines: in order, in the working type,
/// and with their padding.
struct LayerWeights {
  std::size_t layer = 0;
  std::vector<Array<std::byte>> on_host;
  /// In place of those, from a GPU. Each parameter starts on a multiple of `compute::alignment`.
  gpu::DeviceArray<std::byte> on_gpu;

  /// Waits for the work on the device block's own stream, which no Device knows of.
  void await_gpu_block() const {
    if (!on_gpu.on_gpu()) return;
    for (const auto end = on_gpu.backend().record(); !end->has_passed();) std::this_thread::yield();
  }

  MSGPACK_DEFINE(layer, on_host, on_gpu)
};

/// The trainer's rank owns the blocks. They pass through no file, and through the driver only by name.
using PublishedWeights = std::vector<Future<LayerWeights>>;

}  // namespace troupe::train
