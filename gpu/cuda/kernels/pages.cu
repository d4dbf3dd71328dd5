// Filling a paged cache, and attending to it without cuDNN.

#include "cached_attention.cuh"
#include "pages.hpp"

namespace troupe::gpu::kernels {
namespace {

struct PagedLayout {
  struct Places {
    const std::int32_t* pages;
    std::size_t token_stride;
    std::size_t head_start;

    [[nodiscard]] __device__ std::size_t operator()(unsigned position) const {
      const std::size_t page = pages[position / compute::page_tokens];
      return (page * compute::page_tokens + position % compute::page_tokens) * token_stride + head_start;
    }
  };

  const std::int32_t* sequences;
  Tensor table;
  std::size_t token_stride;
  std::size_t width;

  [[nodiscard]] __device__ Places places(std::size_t row, std::size_t head) const {
    return {data_of<std::int32_t>(table) + sequences[row] * table.cols, token_stride, head * width};
  }
};

RowsInCache<PagedLayout> in_pages(const compute::PagedRows& rows) {
  const compute::Heads& heads = rows.heads;
  const PagedLayout layout{data_of<std::int32_t>(rows.sequences), rows.page_table, heads.key_cols(),
                           heads.width};
  return {heads, rows.qkv, rows.positions, rows.cache.keys, rows.cache.values, heads.keys, layout};
}

}  // namespace

void store_in_pages(Queue& queue, const compute::StoreInPages& op) {
  store_in_cache(queue, in_pages(op.rows));
}

void attend_to_pages(Queue& queue, const compute::AttendToPages& op) {
  attend_to_cache(queue, in_pages(op.rows), op.window, op.output);
}

}  // namespace troupe::gpu::kernels
