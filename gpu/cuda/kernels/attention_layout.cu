// Turning packed sequences into the layouts that cuDNN and cuBLAS take, and back.

#include <numeric>

#include "attention.hpp"
#include "packs.cuh"

namespace troupe::gpu::kernels {
namespace {

/// The row of a group's slots that the calling warp takes.
struct SlotRow {
  __device__ explicit SlotRow(const SequenceGroup& group)
      : padded{warp_in_grid()}, slot{padded / group.length}, position{padded - slot * group.length} {
    if (slot >= group.slots) return;
    is_token = static_cast<std::int32_t>(position) < group.lengths[slot];
    packed = group.first_rows[slot] + position;
  }

  /// Padded statistics have a row for each slot and head.
  [[nodiscard]] __device__ std::size_t statistic(std::size_t head, std::size_t heads,
                                                 std::size_t length) const {
    return (slot * heads + head) * length + position;
  }

  std::size_t padded;
  std::size_t slot;
  std::size_t position;
  std::size_t packed = 0;
  bool is_token = false;
};

/// Writes zeros unless `exists`.
template <class T, int N>
__device__ void copy_row(const Tensor& from, std::size_t from_row, const Tensor& to, std::size_t to_row,
                         bool exists = true) {
#pragma unroll 4
  for (std::size_t col = lane() * N; col < to.cols; col += warp_size * N) {
    store(data_of<T>(to) + to_row * to.cols + col,
          exists ? load<N>(data_of<T>(from) + from_row * from.cols + col) : Pack<N>{});
  }
}

template <class T, int N>
__global__ void __launch_bounds__(block_threads)
    pad_inputs_kernel(const SequenceGroup group, const AttentionTensors packed,
                      const AttentionTensors padded) {
  const SlotRow row{group};
  if (row.slot >= group.slots) return;
  copy_row<T, N>(packed.qkv, row.packed, padded.qkv, row.padded, row.is_token);
  if (packed.d_qkv.data == nullptr) return;
  copy_row<T, N>(packed.output, row.packed, padded.output, row.padded, row.is_token);
  copy_row<T, N>(packed.d_output, row.packed, padded.d_output, row.padded, row.is_token);
  const std::size_t heads = packed.statistics.cols;
  for (std::size_t head = lane(); head < heads; head += warp_size) {
    data_of<float>(padded.statistics)[row.statistic(head, heads, group.length)] =
        row.is_token ? data_of<float>(packed.statistics)[row.packed * heads + head] : 0;
  }
}

template <class T, int N>
__global__ void __launch_bounds__(block_threads)
    unpad_results_kernel(const SequenceGroup group, const AttentionTensors padded,
                         const AttentionTensors packed) {
  const SlotRow row{group};
  if (!row.is_token) return;
  if (packed.d_qkv.data != nullptr) {
    copy_row<T, N>(padded.d_qkv, row.padded, packed.d_qkv, row.packed);
    return;
  }
  copy_row<T, N>(padded.output, row.padded, packed.output, row.packed);
  const std::size_t heads = packed.statistics.cols;
  for (std::size_t head = lane(); head < heads; head += warp_size) {
    data_of<float>(packed.statistics)[row.packed * heads + head] =
        data_of<float>(padded.statistics)[row.statistic(head, heads, group.length)];
  }
}

/// The widest pack that the rows of both qkv and the output allow. Padded tensors are always aligned.
template <class Body>
void with_row_format(const AttentionTensors& packed, Body body) {
  with_format(in_rows_of(packed.qkv, std::gcd(packed.qkv.cols, packed.output.cols)),
              {packed.output, packed.d_output, packed.d_qkv}, body);
}

__global__ void __launch_bounds__(block_threads)
    slot_lengths_kernel(const SequenceGroup group, std::int32_t* lengths) {
  const std::size_t slot = thread_in_grid();
  if (slot < group.slots) lengths[slot] = group.lengths[slot] == 0 ? 1 : group.lengths[slot];
}

__global__ void __launch_bounds__(block_threads)
    equal_lengths_kernel(std::int32_t length, const Tensor lengths) {
  if (thread_in_grid() < lengths.rows * lengths.cols)
    data_of<std::int32_t>(lengths)[thread_in_grid()] = length;
}

__global__ void __launch_bounds__(block_threads)
    ragged_layout_kernel(const std::int32_t* first_rows, std::size_t count, std::size_t most_sequences,
                         const compute::Heads heads, std::int32_t* lengths, const RaggedOffsets offsets) {
  const std::size_t sequence = thread_in_grid();
  if (sequence > most_sequences) return;
  const std::int32_t first = first_rows[sequence < count ? sequence : count];
  if (sequence < most_sequences) lengths[sequence] = sequence < count ? first_rows[sequence + 1] - first : 0;
  offsets.qkv[sequence] = first * static_cast<std::int64_t>((heads.queries + 2 * heads.keys) * heads.width);
  offsets.output[sequence] = first * static_cast<std::int64_t>(heads.queries * heads.width);
  offsets.statistics[sequence] = first * static_cast<std::int64_t>(heads.queries);
}

__global__ void __launch_bounds__(block_threads)
    transpose_each_kernel(const float* from, std::size_t size, std::size_t rows, std::size_t cols,
                          float* to) {
  const std::size_t at = thread_in_grid();
  if (at >= size) return;
  const std::size_t in_matrix = at % (rows * cols);
  to[at] = from[at - in_matrix + in_matrix % rows * cols + in_matrix / rows];
}

}  // namespace

void pad_inputs(Queue& queue, const SequenceGroup& group, const AttentionTensors& packed,
                const AttentionTensors& padded) {
  with_row_format(packed, [&]<class T, int N>(Format<T, N>) {
    launch(queue.stream(), warp_for_each(group.slots * group.length), pad_inputs_kernel<T, N>, group, packed,
           padded);
  });
}

void unpad_results(Queue& queue, const SequenceGroup& group, const AttentionTensors& padded,
                   const AttentionTensors& packed) {
  with_row_format(packed, [&]<class T, int N>(Format<T, N>) {
    launch(queue.stream(), warp_for_each(group.slots * group.length), unpad_results_kernel<T, N>, group,
           padded, packed);
  });
}

void write_slot_lengths(Queue& queue, const SequenceGroup& group, std::int32_t* lengths) {
  launch(queue.stream(), thread_for_each(group.slots), slot_lengths_kernel, group, lengths);
}

void write_equal_lengths(Queue& queue, std::size_t length, const Tensor& lengths) {
  launch(queue.stream(), thread_for_each(lengths.size()), equal_lengths_kernel,
         static_cast<std::int32_t>(length), lengths);
}

void write_ragged_layout(Queue& queue, const compute::PackedAttention& op, std::int32_t* lengths,
                         const RaggedOffsets& offsets) {
  const compute::PackedSequences& sequences = op.sequences;
  launch(queue.stream(), thread_for_each(sequences.most_sequences + 1), ragged_layout_kernel,
         data_of<std::int32_t>(sequences.offsets), sequences.count(), sequences.most_sequences, op.heads,
         lengths, offsets);
}

void transpose_each(Queue& queue, const Tensor& from, std::size_t rows, std::size_t cols, const Tensor& to) {
  launch(queue.stream(), thread_for_each(from.size()), transpose_each_kernel, data_of<float>(from),
         from.size(), rows, cols, data_of<float>(to));
}

}  // namespace troupe::gpu::kernels
