#pragma once

#include <troupe/compute/ops/paged_attention.hpp>

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "fused.hpp"

/// Which plans cuDNN is asked for when it attends to pages.
///
/// A chunk of a prompt is cut into query tiles, and cuDNN takes each tile as a sequence that ends at the
/// tile's last row. So no plan depends on the length of a chunk, and short chunks are not padded to a long
/// one.
namespace troupe::gpu {

/// Neighbouring tiles, for one run of a plan. Kernels take it by value.
struct QueryTiles {
  static constexpr std::size_t most = 256;

  std::size_t count = 0;
  std::int32_t first_rows[most + 1] = {};  ///< Of each tile, and then the end of the last.
};

/// Cuts the sequences of `AttendToPages::host_offsets` into tiles.
[[nodiscard]] std::vector<QueryTiles> cut_into_tiles(std::span<const std::int32_t> offsets);

/// Each of the op's rows is a sequence.
[[nodiscard]] PagedShape decoding_shape_of(const compute::AttendToPages& op);

/// It has room for at least this many tiles.
[[nodiscard]] PagedShape prefill_shape_of(const compute::AttendToPages& op, std::size_t tiles);

}  // namespace troupe::gpu
