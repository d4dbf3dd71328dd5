#pragma once

#include <troupe/compute/ops/attention.hpp>

#include <cstddef>
#include <cstdint>

#include "attention/batch.hpp"
#include "attention/fused.hpp"
#include "attention/sequence_groups.hpp"
#include "matrix.hpp"
#include "queue.hpp"

/// The kernels that attention runs around cuDNN and cuBLAS.
namespace troupe::gpu::kernels {

using compute::Tensor;

/// A stack of matrices of attention scores, with a row for each query and a column for each key. The last
/// query and the last key have the same position. The tensors' rows may be longer than `keys`, and what lies
/// past that is neither read nor written.
struct CausalScores {
  Tensor scores;         ///< F32
  Tensor probabilities;  ///< Written: the softmax over the keys that a query sees, and zeros elsewhere.
  float* statistics;     ///< The logarithm of each query's denominator.
  std::size_t statistics_stride;  ///< From one matrix's to the next's.
  std::size_t queries;
  std::size_t keys;
  std::size_t window;  ///< A query sees at most this many keys, its own included.
};

/// Writes probabilities and statistics.
void causal_softmax(Queue& queue, const CausalScores& head);

/// Rebuilds the probabilities from the statistics, and writes the gradient of the scores.
/// `d_probabilities` is F32.
void causal_softmax_backward(Queue& queue, const CausalScores& head, const Tensor& d_probabilities,
                             const Tensor& d_scores);

/// Rounds the first `count` matrices of F32 `sums`, which lie one after another, into a strided batch.
void store_sums(Queue& queue, const Tensor& sums, const Matrix& to, std::size_t count);

/// Copies a pass's inputs from packed rows into a group's slots, and fills the rest of each slot with zeros.
/// Rows of zeros after a sequence change neither its output nor its gradients.
void pad_inputs(Queue& queue, const SequenceGroup& group, const AttentionTensors& packed,
                const AttentionTensors& padded);

/// Copies the pass's results back.
void unpad_results(Queue& queue, const SequenceGroup& group, const AttentionTensors& padded,
                   const AttentionTensors& packed);

/// Writes the length of each slot. One that is not used gets 1, so that cuDNN never meets an empty softmax.
void write_slot_lengths(Queue& queue, const SequenceGroup& group, std::int32_t* lengths);

/// Writes `length` to each element of an I32 tensor.
void write_equal_lengths(Queue& queue, std::size_t length, const Tensor& lengths);

/// Writes `most_sequences` lengths and their offsets. Sequences past the batch's are empty, and start at its
/// end.
void write_ragged_layout(Queue& queue, const compute::PackedAttention& op, std::int32_t* lengths,
                         const RaggedOffsets& offsets);

/// Transposes each of the [rows, cols] matrices that F32 `from` holds, into `to`.
void transpose_each(Queue& queue, const Tensor& from, std::size_t rows, std::size_t cols, const Tensor& to);

}  // namespace troupe::gpu::kernels
