// Looking up embeddings, and adding up their gradients.

#include <troupe/compute/ops/embedding.hpp>

#include <algorithm>

#include "cuda_ops.hpp"
#include "kernels/packs.cuh"

namespace troupe::gpu::kernels {
namespace {

template <class T, int N>
__global__ void __launch_bounds__(block_threads) embed_kernel(const compute::Embed op) {
  const std::size_t row = warp_in_grid();
  if (row >= op.output.rows) return;
  const std::size_t cols = op.output.cols;
  const std::int32_t token = data_of<std::int32_t>(op.tokens)[row];
  const std::int32_t position = op.positions.data == nullptr ? -1 : data_of<std::int32_t>(op.positions)[row];
  for (std::size_t col = lane() * N; col < cols; col += warp_size * N) {
    Pack<N> sum{};
    if (token >= 0) sum += load<N>(data_of<T>(op.token_table) + token * cols + col);
    if (position >= 0) sum += load<N>(data_of<T>(op.position_table) + position * cols + col);
    store(data_of<T>(op.output) + row * cols + col, sum);
  }
}

// Rows that share an index add to one row of the table. To do that without atomics, the rows are sorted
// by index, and the first of each run adds up the run. Sorting by counting is quadratic, so it works on
// slices of the rows, and the slices reach the table one after another.
constexpr std::size_t slice_rows = 4096;

/// Where the rows with one index are in the sorted order of their slice.
struct Run {
  std::uint32_t start;
  std::uint32_t length;  ///< 0 for padding, and for each row but the first with its index.
};

__global__ void __launch_bounds__(block_threads)
    find_runs_kernel(const std::int32_t* indices, std::size_t rows, std::uint32_t* sorted, Run* runs) {
  const std::size_t row = thread_in_grid();
  if (row >= rows) return;
  const std::size_t slice = row / slice_rows * slice_rows;
  const auto own = static_cast<std::uint32_t>(row - slice);
  const auto count = static_cast<std::uint32_t>(rows - slice < slice_rows ? rows - slice : slice_rows);
  const std::int32_t index = indices[row];

  std::uint32_t smaller = 0;
  std::uint32_t equal = 0;
  std::uint32_t equal_before = 0;
#pragma unroll 8
  for (std::uint32_t other = 0; other < count; ++other) {
    const std::int32_t other_index = indices[slice + other];
    smaller += other_index < index ? 1 : 0;
    equal += other_index == index ? 1 : 0;
    equal_before += other_index == index && other < own ? 1 : 0;
  }
  sorted[slice + smaller + equal_before] = own;
  runs[row] = {smaller, index >= 0 && equal_before == 0 ? equal : 0};
}

/// A thread takes one pack of one row of a slice.
template <class T, int N>
__global__ void __launch_bounds__(block_threads)
    add_runs_kernel(const compute::EmbedBackward slice, const std::uint32_t* sorted, const Run* runs) {
  const std::size_t cols = slice.d_output.cols;
  const std::size_t row = thread_in_grid() * N / cols;
  const std::size_t col = thread_in_grid() * N % cols;
  if (row >= slice.d_output.rows) return;
  const Run run = runs[row];
  if (run.length == 0) return;

  float* target = data_of<float>(slice.d_table) + data_of<std::int32_t>(slice.indices)[row] * cols + col;
  Pack<N> sum{};
#pragma unroll 8
  for (std::uint32_t member = 0; member < run.length; ++member) {
    sum += load<N>(data_of<T>(slice.d_output) + sorted[run.start + member] * cols + col);
  }
  sum += load<N>(target);
  store(target, sum);
}

void run(Queue& queue, const compute::Embed& op) {
  with_format(op.output, {op.token_table, op.position_table}, [&]<class T, int N>(Format<T, N>) {
    launch(queue.stream(), warp_for_each(op.output.rows), embed_kernel<T, N>, op);
  });
}

void run(Queue& queue, const compute::EmbedBackward& op) {
  if (op.d_output.size() == 0) return;
  const std::size_t rows = op.d_output.rows;
  auto* runs = static_cast<Run*>(queue.scratch().take(rows * (sizeof(Run) + sizeof(std::uint32_t))));
  auto* sorted = reinterpret_cast<std::uint32_t*>(runs + rows);
  launch(queue.stream(), thread_for_each(rows), find_runs_kernel, data_of<std::int32_t>(op.indices), rows,
         sorted, runs);

  with_format(op.d_output, {op.d_table}, [&]<class T, int N>(Format<T, N>) {
    for (std::size_t first = 0; first < rows; first += slice_rows) {
      const std::size_t count = std::min(slice_rows, rows - first);
      const compute::EmbedBackward slice{op.indices.slice(first, count), op.d_output.slice_rows(first, count),
                                         op.d_table};
      launch(queue.stream(), thread_for_each(slice.d_output.size() / N), add_runs_kernel<T, N>, slice,
             sorted + first, runs + first);
    }
  });
}

}  // namespace

void add_embedding_ops(CudaOps& ops) {
  ops.add<compute::Embed>(run);
  ops.add<compute::EmbedBackward>(run);
}

}  // namespace troupe::gpu::kernels
