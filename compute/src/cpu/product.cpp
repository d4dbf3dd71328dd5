// Matrix products go to oneDNN, with one exception. It multiplies narrow matrices without packing them,
// and when their rows are a round number of bytes apart they evict each other from the cache, which costs
// 15 to 45%. Small models consist of such products, so those are packed here.

#include "cpu/product.hpp"

#include <troupe/runtime/error.hpp>

#include <dnnl.h>

#include <algorithm>
#include <cstring>
#include <string>

// Declared here because Clang's tools cannot read GCC's <omp.h>.
extern "C" void omp_set_num_threads(int threads);

namespace troupe::compute {
namespace {

void multiply_with_onednn(const CpuContext& cpu, const Product& product) {
  const auto dim = [](std::size_t size) { return static_cast<dnnl_dim_t>(size); };
  const auto& [a, b, output, accumulate, finish] = product;
  omp_set_num_threads(static_cast<int>(cpu.threads));
  const dnnl_status_t status =
      dnnl_sgemm(a.transposed ? 'T' : 'N', b.transposed ? 'T' : 'N', dim(a.rows()), dim(b.cols()),
                 dim(a.cols()), 1, row_of(a.stored), dim(a.stored.cols), row_of(b.stored), dim(b.stored.cols),
                 accumulate ? 1 : 0, row_of(output), dim(output.cols));
  if (status == dnnl_out_of_memory) throw OutOfMemory{"oneDNN has no memory for a matrix product"};
  if (status != dnnl_success) {
    throw InternalError{"oneDNN refused a matrix product, with status " + std::to_string(status)};
  }
  if (!finish) return;
  cpu.in_parallel(output.rows, [&product](Share share) {
    for (std::size_t row = share.begin; row < share.end; ++row) product.finish({row, 0, product.output.cols});
  });
}

/// One thread's rows of a product. A block of `b` stays in the second-level cache, packed into panels as
/// wide as a tile, while strips of `a` as high as a tile pass through the first.
class PackedProduct {
 public:
  static constexpr std::size_t block_side = 256;
  static constexpr std::size_t band_rows = 96;  ///< Of a transposed `a`, packed at once.
  static constexpr std::size_t scratch_floats = block_side * (block_side + band_rows);

  PackedProduct(const VectorMath& math, const Product& product, float* scratch)
      : math_{math}, product_{product}, panels_{scratch}, band_{scratch + block_side * block_side} {}

  void run(std::size_t first_row, std::size_t end_row) {
    for (col_ = 0; col_ < product_.output.cols; col_ += block_side) {
      cols_ = std::min(block_side, product_.output.cols - col_);
      for (step_ = 0; step_ < product_.a.cols(); step_ += block_side) {
        depth_ = std::min(block_side, product_.a.cols() - step_);
        pack_panels();
        for (std::size_t row = first_row; row < end_row; row += band_rows) {
          multiply_band(row, std::min(row + band_rows, end_row));
        }
      }
    }
  }

 private:
  static constexpr std::size_t rows_ahead = 4;

  void pack_panels() const {
    const Tensor& b = product_.b.stored;
    const std::size_t width = math_.tile_cols;
    if (product_.b.transposed) {
      for (std::size_t col = 0; col < cols_; ++col) {
        const float* source = row_of(b, col_ + col) + step_;
        float* target = panels_ + col / width * width * depth_ + col % width;
        for (std::size_t k = 0; k < depth_; ++k) target[k * width] = source[k];
      }
      return;
    }
    for (std::size_t k = 0; k < depth_; ++k) {
      const float* source = row_of(b, step_ + k) + col_;
      prefetch(row_of(b, std::min(step_ + k + rows_ahead, b.rows - 1)) + col_, cols_);
      for (std::size_t col = 0; col < cols_; col += width) {
        math_.scale(source + col, 1, panels_ + col * depth_ + k * width, width);
      }
    }
  }

  void pack_band(std::size_t first_row, std::size_t end_row) const {
    const Tensor& a = product_.a.stored;
    for (std::size_t k = 0; k < depth_; ++k) {
      const float* source = row_of(a, step_ + k);
      prefetch(row_of(a, std::min(step_ + k + 2 * rows_ahead, a.rows - 1)) + first_row, end_row - first_row);
      std::size_t row = first_row;
      for (; tile_rows(end_row - row) == 4; row += 4) {
        std::memcpy(band_ + (row - first_row) * depth_ + k * 4, source + row, 4 * sizeof(float));
      }
      for (; row < end_row; row += 6) {
        std::memcpy(band_ + (row - first_row) * depth_ + k * 6, source + row, 6 * sizeof(float));
      }
    }
  }

  void multiply_band(std::size_t first_row, std::size_t end_row) const {
    const Tensor& a = product_.a.stored;
    const bool packed = product_.a.transposed;
    if (packed) pack_band(first_row, end_row);
    for (std::size_t row = first_row; row < end_row; row += tile_rows(end_row - row)) {
      const std::size_t rows = tile_rows(end_row - row);
      SmallProduct tile{.rows = rows,
                        .cols = math_.tile_cols,
                        .depth = depth_,
                        .a = packed ? band_ + (row - first_row) * depth_ : row_of(a, row) + step_,
                        .a_row_stride = packed ? 1 : a.cols,
                        .a_depth_stride = packed ? rows : 1,
                        .b_stride = math_.tile_cols,
                        .c_stride = product_.output.cols,
                        .accumulate = product_.accumulate || step_ > 0};
      for (std::size_t col = 0; col < cols_; col += tile.cols) {
        prefetch_strip(row + rows, col);
        tile.b = panels_ + col * depth_;
        tile.c = row_of(product_.output, row) + col_ + col;
        math_.multiply(tile);
      }
      if (!product_.finish || step_ + depth_ < product_.a.cols()) continue;
      for (std::size_t done = row; done < row + rows; ++done) product_.finish({done, col_, cols_});
    }
  }

  /// Asks for one tile's worth of the strip that starts at `first_row`, to arrive while this one is computed.
  void prefetch_strip(std::size_t first_row, std::size_t first_col) const {
    for (std::size_t row = first_row; row < std::min(first_row + 6, product_.output.rows); ++row) {
      prefetch(row_of(product_.output, row) + col_ + first_col, math_.tile_cols);
      if (!product_.a.transposed && first_col + math_.tile_cols <= depth_) {
        prefetch(row_of(product_.a.stored, row) + step_ + first_col, math_.tile_cols);
      }
    }
  }

  const VectorMath& math_;
  const Product& product_;
  float* panels_;
  float* band_;
  // The block of `b` in use.
  std::size_t col_ = 0;
  std::size_t cols_ = 0;
  std::size_t step_ = 0;
  std::size_t depth_ = 0;
};

bool is_narrow_and_round(const Product& product) {
  constexpr std::size_t narrow = 512;
  constexpr std::size_t rows_worth_packing_for = 128;
  const Tensor& output = product.output;
  return output.rows % product_block == 0 && output.cols % product_block == 0 &&
         output.rows >= rows_worth_packing_for &&
         std::min({output.rows, output.cols, product.a.cols()}) < narrow;
}

}  // namespace

void multiply(CpuContext& cpu, const Product& product) {
  if (product.output.size() == 0 || product.a.cols() == 0) return;
  if (!is_narrow_and_round(product)) {
    multiply_with_onednn(cpu, product);
    return;
  }
  const std::span<float> scratch = cpu.scratch.take(PackedProduct::scratch_floats * cpu.threads);
  cpu.in_parallel(product.output.rows / product_block, [&](Share share) {
    if (share.size() == 0) return;
    PackedProduct{*cpu.math, product, &scratch[PackedProduct::scratch_floats * share.thread]}.run(
        share.begin * product_block, share.end * product_block);
  });
}

}  // namespace troupe::compute
