#include "paged_shapes.hpp"

#include <algorithm>

#include "fused_shapes.hpp"

namespace troupe::gpu {
namespace {

/// The first of `least`, `least * step`, `least * step * step` and so on that holds `size`.
std::size_t bucket_for(std::size_t size, std::size_t least, std::size_t step) {
  while (least < size) least *= step;
  return least;
}

PagedShape paged_shape_of(const compute::AttendToPages& op, std::size_t sequences, std::size_t most_queries,
                          std::size_t table_cols) {
  const auto extent = [](std::size_t size) { return static_cast<std::int64_t>(size); };
  const compute::Heads& heads = op.rows.heads;
  return {.sequences = extent(sequences),
          .most_queries = extent(most_queries),
          .query_heads = extent(heads.queries),
          .key_heads = extent(heads.keys),
          .width = extent(heads.width),
          .window = op.window < table_cols * compute::page_tokens ? extent(op.window) : 0,
          .query_row_stride = extent(heads.qkv_cols()),
          .pages = extent(op.rows.cache.keys.rows),
          .page_tokens = extent(compute::page_tokens),
          .table_cols = extent(table_cols),
          .scale = score_scale(heads)};
}

}  // namespace

std::vector<QueryTiles> cut_into_tiles(std::span<const std::int32_t> offsets) {
  std::vector<QueryTiles> runs;
  for (std::size_t next = 1; next < offsets.size(); ++next) {
    for (std::int32_t row = offsets[next - 1]; row < offsets[next];) {
      if (runs.empty() || runs.back().count == QueryTiles::most) runs.push_back({.first_rows = {row}});
      row = std::min(row + static_cast<std::int32_t>(fused_tile), offsets[next]);
      QueryTiles& tiles = runs.back();
      tiles.first_rows[++tiles.count] = row;
    }
  }
  return runs;
}

PagedShape decoding_shape_of(const compute::AttendToPages& op) {
  return paged_shape_of(op, op.rows.qkv.rows, 1, bucket_for(op.rows.page_table.cols, 16, 2));
}

PagedShape prefill_shape_of(const compute::AttendToPages& op, std::size_t tiles) {
  return paged_shape_of(op, bucket_for(tiles, 16, 4), fused_tile,
                        bucket_for(op.rows.page_table.cols, 256, 8));
}

}  // namespace troupe::gpu
