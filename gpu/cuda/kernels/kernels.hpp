#pragma once

#include <troupe/compute/kernels.hpp>

#include <cstddef>

#include "queue.hpp"

/// Troupe's own kernels. Each call queues work and returns; an empty tensor queues nothing.
/// None uses atomics, so the same inputs give the same bits.
namespace troupe::gpu::kernels {

using compute::Tensor;

void run(Queue& queue, const compute::Convert& kernel);
void run(Queue& queue, const compute::Add& kernel);
void run(Queue& queue, const compute::Sum& kernel);
void run(Queue& queue, const compute::AdamW& kernel);
void run(Queue& queue, const compute::Embed& kernel);
void run(Queue& queue, const compute::EmbedBackward& kernel);
void run(Queue& queue, const compute::LayerNorm& kernel);
void run(Queue& queue, const compute::LayerNormBackward& kernel);
void run(Queue& queue, const compute::CrossEntropy& kernel);
void run(Queue& queue, const compute::CopyColumns& kernel);
void run(Queue& queue, const compute::SwiGlu& kernel);
void run(Queue& queue, const compute::SwiGluBackward& kernel);
void run(Queue& queue, const compute::Rotate& kernel);
void run(Queue& queue, const compute::RotateBackward& kernel);
void run(Queue& queue, const compute::FillCache& kernel);
void run(Queue& queue, const compute::CachedAttention& kernel);

/// output = GELU(input).
void gelu(Queue& queue, const Tensor& input, const Tensor& output);

/// gradient *= the slope of GELU at input.
void gelu_backward(Queue& queue, const Tensor& input, const Tensor& gradient);

/// Adds bias to each row of output.
void add_bias(Queue& queue, const Tensor& bias, const Tensor& output);

/// Adds each row of input to F32 total.
void add_rows(Queue& queue, const Tensor& input, const Tensor& total);

/// One head's attention scores: a square of `length` rows for each sequence. The tensors' rows may be
/// longer than `length`, and what lies past it is neither read nor written.
struct CausalScores {
  Tensor scores;                  ///< F32
  Tensor probabilities;           ///< Written: softmax up to the diagonal, and zeros after it.
  float* statistics;              ///< `length` logarithms of denominators for each sequence.
  std::size_t statistics_stride;  ///< From one sequence's to the next's.
  std::size_t length;
};

/// Writes probabilities and statistics.
void causal_softmax(Queue& queue, const CausalScores& head);

/// Rebuilds the probabilities from the statistics, and writes the gradient of the scores.
/// `d_probabilities` is F32.
void causal_softmax_backward(Queue& queue, const CausalScores& head, const Tensor& d_probabilities,
                             const Tensor& d_scores);

}  // namespace troupe::gpu::kernels
