// The softmax between the matrix products of attention. A warp takes a row.

#include <cfloat>

#include "kernels.hpp"
#include "reduce.cuh"

namespace troupe::gpu::kernels {
namespace {

__device__ inline float* statistic_of(const CausalScores& head, std::size_t row) {
  return head.statistics + row / head.length * head.statistics_stride + row % head.length;
}

template <class T>
__global__ void __launch_bounds__(block_threads) causal_softmax_kernel(const CausalScores head) {
  const std::size_t row = warp_in_grid();
  if (row >= head.scores.rows) return;
  const std::size_t start = row * head.scores.cols;
  const std::size_t visible = row % head.length + 1;
  const float* scores = data_of<float>(head.scores) + start;

  float peak = -FLT_MAX;
  for (std::size_t col = lane(); col < visible; col += warp_size) peak = fmaxf(peak, scores[col]);
  peak = across_warp(peak, Larger{});
  float sum = 0;
  for (std::size_t col = lane(); col < visible; col += warp_size) sum += expf(scores[col] - peak);
  sum = across_warp(sum, Plus{});

  for (std::size_t col = lane(); col < head.length; col += warp_size) {
    store(data_of<T>(head.probabilities) + start + col,
          Pack<1>{{col < visible ? expf(scores[col] - peak) / sum : 0}});
  }
  if (lane() == 0) *statistic_of(head, row) = peak + logf(sum);
}

template <class T>
__global__ void __launch_bounds__(block_threads)
    causal_softmax_backward_kernel(const CausalScores head, const float* d_probabilities, T* d_scores) {
  const std::size_t row = warp_in_grid();
  if (row >= head.scores.rows) return;
  const std::size_t start = row * head.scores.cols;
  const std::size_t visible_end = start + row % head.length + 1;
  const float* scores = data_of<float>(head.scores);
  const float statistic = *statistic_of(head, row);

  float mean = 0;
  for (std::size_t at = start + lane(); at < visible_end; at += warp_size) {
    mean += expf(scores[at] - statistic) * d_probabilities[at];
  }
  mean = across_warp(mean, Plus{});

  for (std::size_t at = start + lane(); at < start + head.length; at += warp_size) {
    const float probability = at < visible_end ? expf(scores[at] - statistic) : 0;
    store(data_of<T>(head.probabilities) + at, Pack<1>{{probability}});
    store(d_scores + at, Pack<1>{{at < visible_end ? probability * (d_probabilities[at] - mean) : 0}});
  }
}

}  // namespace

void causal_softmax(Queue& queue, const CausalScores& head) {
  with_type(head.probabilities.type, [&]<class T>(T) {
    launch(queue.stream(), warp_for_each(head.scores.rows), causal_softmax_kernel<T>, head);
  });
}

void causal_softmax_backward(Queue& queue, const CausalScores& head, const Tensor& d_probabilities,
                             const Tensor& d_scores) {
  with_type(head.probabilities.type, [&]<class T>(T) {
    launch(queue.stream(), warp_for_each(head.scores.rows), causal_softmax_backward_kernel<T>, head,
           data_of<float>(d_probabilities), data_of<T>(d_scores));
  });
}

}  // namespace troupe::gpu::kernels
