// A thread takes one pair of elements of one row, in every head of one group, so it finds its angle once.

#include <cmath>

#include "kernels.hpp"
#include "packs.cuh"

namespace troupe::gpu::kernels {
namespace {

/// One thread's part. Offsets are those of its pair's first element, in the group's first head.
struct TurnedPair {
  __device__ explicit TurnedPair(const compute::Rotation& rotation)
      : head_width{rotation.shape.head_width},
        half{head_width / 2},
        group{rotation.shape.heads / rotation.kv_heads},
        width{rotation.shape.heads * head_width},
        row{thread_in_grid() / (half * rotation.kv_heads)} {
    if (!exists(rotation)) return;
    const std::size_t pair = thread_in_grid() % half;
    const std::size_t kv_head = thread_in_grid() / half % rotation.kv_heads;
    const std::size_t kv_width = rotation.kv_heads * head_width;
    const std::size_t grouped_row = row * (width + 2 * kv_width);
    query = row * 3 * width + kv_head * group * head_width + pair;
    grouped_query = grouped_row + kv_head * group * head_width + pair;
    grouped_key = grouped_row + width + kv_head * head_width + pair;
    grouped_value = grouped_key + kv_width;
    const float angle = static_cast<float>(data_of<std::int32_t>(rotation.positions)[row]) *
                        data_of<float>(rotation.frequencies)[pair];
    cosine = rotation.magnitude * cosf(angle);
    sine = rotation.magnitude * sinf(angle);
  }

  [[nodiscard]] __device__ bool exists(const compute::Rotation& rotation) const {
    return row < rotation.shape.sequences * rotation.shape.length;
  }
  template <class T>
  __device__ Pack<2> read(const T* first) const {
    return {{load<1>(first)[0], load<1>(first + half)[0]}};
  }
  template <class T>
  __device__ void write(T* first, const Pack<2>& pair) const {
    store(first, Pack<1>{{pair[0]}});
    store(first + half, Pack<1>{{pair[1]}});
  }
  [[nodiscard]] __device__ Pack<2> turned(const Pack<2>& pair, float direction) const {
    return {{pair[0] * cosine - pair[1] * sine * direction, pair[1] * cosine + pair[0] * sine * direction}};
  }

  std::size_t head_width;
  std::size_t half;
  std::size_t group;
  std::size_t width;
  std::size_t row;
  std::size_t query = 0;
  std::size_t grouped_query = 0;
  std::size_t grouped_key = 0;
  std::size_t grouped_value = 0;
  float cosine = 0;
  float sine = 0;
};

template <class T>
__global__ void __launch_bounds__(block_threads) rotate_kernel(const compute::Rotate kernel) {
  const TurnedPair own{kernel.rotation};
  if (!own.exists(kernel.rotation)) return;
  const T* grouped = data_of<T>(kernel.grouped);
  const Pack<2> key = own.turned(own.read(grouped + own.grouped_key), 1);
  const Pack<2> value = own.read(grouped + own.grouped_value);
  for (std::size_t head = 0; head < own.group; ++head) {
    T* query = data_of<T>(kernel.qkv) + own.query + head * own.head_width;
    own.write(query, own.turned(own.read(grouped + own.grouped_query + head * own.head_width), 1));
    own.write(query + own.width, key);
    own.write(query + 2 * own.width, value);
  }
}

template <class T>
__global__ void __launch_bounds__(block_threads)
    rotate_backward_kernel(const compute::RotateBackward kernel) {
  const TurnedPair own{kernel.rotation};
  if (!own.exists(kernel.rotation)) return;
  T* grouped = data_of<T>(kernel.d_grouped);
  Pack<2> key{};
  Pack<2> value{};
  for (std::size_t head = 0; head < own.group; ++head) {
    const T* query = data_of<T>(kernel.d_qkv) + own.query + head * own.head_width;
    own.write(grouped + own.grouped_query + head * own.head_width, own.turned(own.read(query), -1));
    key += own.read(query + own.width);
    value += own.read(query + 2 * own.width);
  }
  own.write(grouped + own.grouped_key, own.turned(key, -1));
  own.write(grouped + own.grouped_value, value);
}

Grid thread_for_each_pair(const compute::Rotation& rotation) {
  return thread_for_each(rotation.shape.rows() * rotation.kv_heads * rotation.shape.head_width / 2);
}

}  // namespace

void run(Queue& queue, const compute::Rotate& kernel) {
  with_type(kernel.qkv.type, [&]<class T>(T) {
    launch(queue.stream(), thread_for_each_pair(kernel.rotation), rotate_kernel<T>, kernel);
  });
}

void run(Queue& queue, const compute::RotateBackward& kernel) {
  with_type(kernel.d_qkv.type, [&]<class T>(T) {
    launch(queue.stream(), thread_for_each_pair(kernel.rotation), rotate_backward_kernel<T>, kernel);
  });
}

}  // namespace troupe::gpu::kernels
