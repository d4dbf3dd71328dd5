#include <troupe/compute/ops/pack_matrix.hpp>

#include "cpu/cpu_ops.hpp"
#include "cpu/packed_linear.hpp"

#include <algorithm>
#include <cstring>

namespace troupe::compute {
namespace {

void copy_word(const void* from, std::size_t from_index, void* to, std::size_t to_index) {
  std::memcpy(static_cast<std::byte*>(to) + to_index * sizeof(float),
              static_cast<const std::byte*>(from) + from_index * sizeof(float), sizeof(float));
}

void pack_panel(const void* rows, std::size_t depth, void* panel) {
  constexpr std::size_t words_at_once = 64;  // Of each row, so that what is written stays in the cache.
  for (std::size_t first = 0; first < depth; first += words_at_once) {
    const std::size_t end = std::min(first + words_at_once, depth);
    for (std::size_t row = 0; row < packed_panel_rows; ++row) {
      for (std::size_t word = first; word < end; ++word)
        copy_word(rows, row * depth + word, panel, word * packed_panel_rows + row);
    }
  }
}

void run_on_cpu(CpuContext& cpu, const PackMatrix& op) {
  cpu.in_parallel(op.matrix.rows / packed_panel_rows, [&](Share panels) {
    for (std::size_t panel = panels.begin; panel < panels.end; ++panel) {
      const std::size_t row = panel * packed_panel_rows;
      pack_panel(op.matrix.slice_rows(row, 1).data, words_in_row(op.matrix),
                 op.packed.slice_rows(row, 1).data);
    }
  });
}

}  // namespace

void unpack_row(const Tensor& packed, std::size_t index, const Tensor& row) {
  const std::size_t within = index % packed_panel_rows;
  const void* panel = packed.slice_rows(index - within, packed_panel_rows).data;
  for (std::size_t word = 0; word < words_in_row(packed); ++word)
    copy_word(panel, word * packed_panel_rows + within, row.data, word);
}

void add_pack_matrix_ops(CpuOps& ops) { ops.add<PackMatrix>(run_on_cpu); }

}  // namespace troupe::compute
