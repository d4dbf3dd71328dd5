// What runs before and after cuDNN's paged attention.

#include <cfloat>
#include <cmath>

#include "packs.cuh"
#include "pages.hpp"

namespace troupe::gpu::kernels {
namespace {

constexpr int page_pack = 8;

__device__ void zero_unless_finite(BFloat16* place, Pack<page_pack> pack) {
  bool changed = false;
  for (int i = 0; i < page_pack; ++i) {
    if (fabsf(pack[i]) <= FLT_MAX) continue;
    pack[i] = 0;
    changed = true;
  }
  if (changed) store(place, pack);
}

/// The block makes a page finite from a token on.
__device__ void make_tail_finite(const compute::PagedCache& cache, std::size_t page,
                                 std::size_t first_token) {
  const std::size_t size = cache.keys.cols;
  BFloat16* keys = data_of<BFloat16>(cache.keys) + page * size;
  BFloat16* values = data_of<BFloat16>(cache.values) + page * size;
  for (std::size_t at = first_token * (size / compute::page_tokens) + std::size_t{threadIdx.x} * page_pack;
       at < size; at += std::size_t{block_threads} * page_pack) {
    const Pack<page_pack> key = load<page_pack>(keys + at);
    const Pack<page_pack> value = load<page_pack>(values + at);
    zero_unless_finite(keys + at, key);
    zero_unless_finite(values + at, value);
  }
}

/// A block takes one of the plan's sequences. Those past the last tile are empty.
__global__ void __launch_bounds__(block_threads)
    prepare_paged_run_kernel(const compute::PagedRows rows, const PagedShape shape, const QueryTiles tiles,
                             const PagedLists lists) {
  const std::size_t slot = blockIdx.x;
  auto first_row = static_cast<std::int32_t>(slot);
  std::int32_t end_row = first_row + 1;
  if (shape.most_queries > 1) {
    first_row = tiles.first_rows[slot < tiles.count ? slot : tiles.count];
    end_row = slot < tiles.count ? tiles.first_rows[slot + 1] : first_row;
  }
  const std::int32_t queries = end_row - first_row;
  const std::int32_t position = queries == 0 ? -1 : data_of<std::int32_t>(rows.positions)[end_row - 1];

  if (threadIdx.x == 0) {
    lists.query_lengths[slot] = queries;
    // A padding row sees one place of page 0, so that cuDNN never meets an empty softmax.
    lists.key_lengths[slot] = position < 0 ? queries : position + 1;
    const auto write_offsets = [&](std::size_t index, std::int32_t row) {
      lists.query_offsets[index] = row * shape.query_row_stride;
      lists.output_offsets[index] = row * shape.query_heads * shape.width;
    };
    if (slot == 0) write_offsets(0, first_row);
    write_offsets(slot + 1, end_row);
  }

  const auto cols = static_cast<std::size_t>(shape.table_cols);
  std::int32_t* table = lists.table + slot * cols;
  if (position < 0) {
    for (std::size_t col = threadIdx.x; col < cols; col += block_threads) table[col] = 0;
    return;
  }
  const std::int32_t* pages = data_of<std::int32_t>(rows.page_table) +
                              data_of<std::int32_t>(rows.sequences)[first_row] * rows.page_table.cols;
  const std::size_t last = position / compute::page_tokens;
  for (std::size_t col = threadIdx.x; col < cols; col += block_threads)
    table[col] = pages[col < last ? col : last];
  make_tail_finite(rows.cache, pages[last], position % compute::page_tokens + 1);
}

/// A warp takes one row.
__global__ void __launch_bounds__(block_threads)
    clear_padding_rows_kernel(const std::int32_t* positions, const Tensor output) {
  const std::size_t row = warp_in_grid();
  if (row >= output.rows || positions[row] >= 0) return;
  for (unsigned col = lane() * page_pack; col < output.cols; col += warp_size * page_pack)
    store(data_of<BFloat16>(output) + row * output.cols + col, Pack<page_pack>{});
}

}  // namespace

void prepare_paged_run(Queue& queue, const compute::PagedRows& rows, const PagedShape& shape,
                       const QueryTiles& tiles, const PagedLists& lists) {
  launch(queue.stream(), Grid{static_cast<std::size_t>(shape.sequences), block_threads},
         prepare_paged_run_kernel, rows, shape, tiles, lists);
}

void clear_padding_rows(Queue& queue, const Tensor& positions, const Tensor& output) {
  launch(queue.stream(), warp_for_each(output.rows), clear_padding_rows_kernel,
         data_of<std::int32_t>(positions), output);
}

}  // namespace troupe::gpu::kernels
