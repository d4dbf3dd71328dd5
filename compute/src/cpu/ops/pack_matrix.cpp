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

using FourWords = std::uint32_t __attribute__((vector_size(16)));

/// Four words of each of four rows become four words of each of four columns.
void transpose_square(const std::byte* from, std::size_t from_stride, std::byte* to, std::size_t to_stride) {
  const auto load = [=](std::size_t row) {
    FourWords words;
    std::memcpy(&words, from + row * from_stride, sizeof words);
    return words;
  };
  const auto store = [=](std::size_t row, FourWords words) {
    std::memcpy(to + row * to_stride, &words, sizeof words);
  };
  const auto zip_low = [](FourWords a, FourWords b) { return __builtin_shufflevector(a, b, 0, 4, 1, 5); };
  const auto zip_high = [](FourWords a, FourWords b) { return __builtin_shufflevector(a, b, 2, 6, 3, 7); };
  const FourWords even_low = zip_low(load(0), load(2));
  const FourWords odd_low = zip_low(load(1), load(3));
  const FourWords even_high = zip_high(load(0), load(2));
  const FourWords odd_high = zip_high(load(1), load(3));
  store(0, zip_low(even_low, odd_low));
  store(1, zip_high(even_low, odd_low));
  store(2, zip_low(even_high, odd_high));
  store(3, zip_high(even_high, odd_high));
}

void pack_panel(const void* rows, std::size_t depth, void* panel) {
  constexpr std::size_t words_at_once = 64;  // Of each row, so that what is written stays in the cache.
  const std::size_t in_squares = depth / 4 * 4;
  for (std::size_t first = 0; first < in_squares; first += words_at_once) {
    const std::size_t end = std::min(first + words_at_once, in_squares);
    for (std::size_t row = 0; row < packed_panel_rows; row += 4) {
      for (std::size_t word = first; word < end; word += 4) {
        transpose_square(static_cast<const std::byte*>(rows) + (row * depth + word) * sizeof(float),
                         depth * sizeof(float),
                         static_cast<std::byte*>(panel) + (word * packed_panel_rows + row) * sizeof(float),
                         packed_panel_rows * sizeof(float));
      }
    }
  }
  for (std::size_t word = in_squares; word < depth; ++word) {
    for (std::size_t row = 0; row < packed_panel_rows; ++row)
      copy_word(rows, row * depth + word, panel, word * packed_panel_rows + row);
  }
}

void run_on_cpu(CpuContext& cpu, const PackMatrix& op) {
  cpu.parallel_for(op.matrix.rows / packed_panel_rows, [&](Share panels) {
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
