// Rotary positions.

#include <troupe/compute/ops/rotary.hpp>

#include <cmath>

#include "cuda_ops.hpp"
#include "kernels/packs.cuh"

namespace troupe::gpu::kernels {
namespace {

/// A thread rotates the same pack of pairs in up to this many heads of a row, so it finds its angles once.
constexpr std::size_t heads_per_thread = 8;

/// A thread's heads are `head_stride` apart, so that neighbouring threads touch neighbouring memory.
template <class T, int N>
__global__ void __launch_bounds__(block_threads)
    rotate_heads_kernel(const compute::RotateHeads op, unsigned head_stride) {
  const auto half = static_cast<unsigned>(op.heads.width / 2);
  const unsigned packs = half / N;
  const std::size_t row = thread_in_grid() / (packs * head_stride);
  if (row >= op.qkv.rows) return;
  const auto in_row = static_cast<unsigned>(thread_in_grid() - row * packs * head_stride);
  const unsigned pair = in_row % packs * N;

  const auto position = static_cast<float>(data_of<std::int32_t>(op.positions)[row]);
  const Pack<N> frequency = load<N>(data_of<float>(op.frequencies) + pair);
  Pack<N> cosine;
  Pack<N> sine;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    cosine[i] = op.magnitude * cosf(position * frequency[i]);
    sine[i] = (op.backward ? -op.magnitude : op.magnitude) * sinf(position * frequency[i]);
  }

  for (std::size_t head = in_row / packs; head < op.heads.queries + op.heads.keys; head += head_stride) {
    T* first = data_of<T>(op.qkv) + row * op.qkv.cols + head * op.heads.width + pair;
    Pack<N> x = load<N>(first);
    Pack<N> y = load<N>(first + half);
    for (int i = 0; i < N; ++i) {
      const float rotated = x[i] * cosine[i] - y[i] * sine[i];
      y[i] = y[i] * cosine[i] + x[i] * sine[i];
      x[i] = rotated;
    }
    store(first, x);
    store(first + half, y);
  }
}

void run(Queue& queue, const compute::RotateHeads& op) {
  const std::size_t half = op.heads.width / 2;
  const auto head_stride =
      static_cast<unsigned>(divide_up(op.heads.queries + op.heads.keys, heads_per_thread));
  with_format(in_rows_of(op.qkv, half), {op.frequencies}, [&]<class T, int N>(Format<T, N>) {
    launch(queue.stream(), thread_for_each(op.qkv.rows * head_stride * (half / N)), rotate_heads_kernel<T, N>,
           op, head_stride);
  });
}

/// A thread takes one pack of `grouped`. It copies it to each head of `repeated` that shares it, or going
/// backward, replaces it by the sum over those heads.
template <class T, int N>
__global__ void __launch_bounds__(block_threads)
    repeat_heads_kernel(const compute::Heads heads, const Tensor grouped, const Tensor repeated,
                        bool backward) {
  const std::size_t at = thread_in_grid() * N;
  if (at >= grouped.rows * grouped.cols) return;
  const std::size_t head = at % grouped.cols / heads.width;
  const bool is_query = head < heads.queries;
  const std::size_t copies = is_query ? 1 : heads.queries / heads.keys;
  const std::size_t first_copy = is_query ? head : heads.queries + (head - heads.queries) * copies;
  T* copy =
      data_of<T>(repeated) + at / grouped.cols * repeated.cols + first_copy * heads.width + at % heads.width;

  if (backward) {
    Pack<N> sum{};
    for (std::size_t i = 0; i < copies; ++i) sum += load<N>(copy + i * heads.width);
    store(data_of<T>(grouped) + at, sum);
  } else {
    const Pack<N> value = load<N>(data_of<T>(grouped) + at);
    for (std::size_t i = 0; i < copies; ++i) store(copy + i * heads.width, value);
  }
}

/// Rotate and its backward op: repeats or sums the shared heads, and rotates the result in place.
void regroup_and_rotate(Queue& queue, const compute::Rotation& rotation, const Tensor& grouped,
                        const Tensor& repeated, bool backward) {
  compute::Heads heads{rotation.shape.heads, rotation.kv_heads, rotation.shape.head_width};
  with_format(in_rows_of(grouped, heads.width), {repeated}, [&]<class T, int N>(Format<T, N>) {
    launch(queue.stream(), thread_for_each(grouped.size() / N), repeat_heads_kernel<T, N>, heads, grouped,
           repeated, backward);
  });
  if (!backward) heads.keys = heads.queries;
  run(queue, compute::RotateHeads{heads, backward ? grouped : repeated, rotation.positions,
                                  rotation.frequencies, rotation.magnitude, backward});
}

void run(Queue& queue, const compute::Rotate& op) {
  regroup_and_rotate(queue, op.rotation, op.grouped, op.qkv, false);
}

void run(Queue& queue, const compute::RotateBackward& op) {
  regroup_and_rotate(queue, op.rotation, op.d_grouped, op.d_qkv, true);
}

}  // namespace

void add_rotary_ops(CudaOps& ops) {
  ops.add<compute::RotateHeads>(run);
  ops.add<compute::Rotate>(run);
  ops.add<compute::RotateBackward>(run);
}

}  // namespace troupe::gpu::kernels
