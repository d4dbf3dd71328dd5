// The kernels between the matrix multiplications of unfused attention.

#include <cfloat>

#include "attention.hpp"
#include "reduce.cuh"

namespace troupe::gpu::kernels {
namespace {

/// The row of scores that the calling warp takes.
struct ScoreRow {
  __device__ ScoreRow(const CausalScores& head, std::size_t row)
      : start{row * head.scores.cols},
        end_seen{start + head.keys - head.queries + row % head.queries + 1},
        first_seen{end_seen - start > head.window ? end_seen - head.window : start},
        statistic{head.statistics + row / head.queries * head.statistics_stride + row % head.queries} {}

  [[nodiscard]] __device__ bool sees(std::size_t at) const { return at >= first_seen && at < end_seen; }

  // These count elements from the start of the tensor.
  std::size_t start;
  std::size_t end_seen;
  std::size_t first_seen;
  float* statistic;
};

template <class T>
__global__ void __launch_bounds__(block_threads) causal_softmax_kernel(const CausalScores head) {
  if (warp_in_grid() >= head.scores.rows) return;
  const ScoreRow row{head, warp_in_grid()};
  const float* scores = data_of<float>(head.scores);

  float peak = -FLT_MAX;
  for (std::size_t at = row.first_seen + lane(); at < row.end_seen; at += warp_size)
    peak = fmaxf(peak, scores[at]);
  peak = across_warp(peak, Larger{});
  float sum = 0;
  for (std::size_t at = row.first_seen + lane(); at < row.end_seen; at += warp_size)
    sum += expf(scores[at] - peak);
  sum = across_warp(sum, Plus{});

  for (std::size_t at = row.start + lane(); at < row.start + head.keys; at += warp_size) {
    store(data_of<T>(head.probabilities) + at, Pack<1>{{row.sees(at) ? expf(scores[at] - peak) / sum : 0}});
  }
  if (lane() == 0) *row.statistic = peak + logf(sum);
}

template <class T>
__global__ void __launch_bounds__(block_threads)
    causal_softmax_backward_kernel(const CausalScores head, const float* d_probabilities, T* d_scores) {
  if (warp_in_grid() >= head.scores.rows) return;
  const ScoreRow row{head, warp_in_grid()};
  const float* scores = data_of<float>(head.scores);
  const float statistic = *row.statistic;

  float mean = 0;
  for (std::size_t at = row.first_seen + lane(); at < row.end_seen; at += warp_size) {
    mean += expf(scores[at] - statistic) * d_probabilities[at];
  }
  mean = across_warp(mean, Plus{});

  for (std::size_t at = row.start + lane(); at < row.start + head.keys; at += warp_size) {
    const float probability = row.sees(at) ? expf(scores[at] - statistic) : 0;
    store(data_of<T>(head.probabilities) + at, Pack<1>{{probability}});
    store(d_scores + at, Pack<1>{{row.sees(at) ? probability * (d_probabilities[at] - mean) : 0}});
  }
}

template <class T>
__global__ void __launch_bounds__(block_threads)
    store_sums_kernel(const float* sums, std::size_t size, const Matrix to) {
  const std::size_t at = thread_in_grid();
  if (at >= size) return;
  const MatrixLayout& layout = to.layout;
  const std::size_t row = at / layout.cols;
  T* matrix = static_cast<T*>(to.data) + row / layout.rows * layout.batch_stride;
  store(matrix + row % layout.rows * layout.row_stride + at % layout.cols, load<1>(sums + at));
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

void store_sums(Queue& queue, const Tensor& sums, const Matrix& to, std::size_t count) {
  const std::size_t size = count * to.layout.rows * to.layout.cols;
  with_type(to.layout.type, [&]<class T>(T) {
    launch(queue.stream(), thread_for_each(size), store_sums_kernel<T>, data_of<float>(sums), size, to);
  });
}

}  // namespace troupe::gpu::kernels
