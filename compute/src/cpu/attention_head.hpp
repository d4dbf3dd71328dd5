#pragma once

// Causal attention, one head and one block of queries at a time. Scores never leave the cache, those
// above the diagonal are skipped, and the backward pass computes them again instead of storing them.

#include "cpu/cpu_context.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace troupe::compute {

/// A matrix in scratch memory, padded to a multiple of `gemm_block`.
struct Panel {
  float* data = nullptr;
  std::size_t rows = 0;
  std::size_t cols = 0;
  std::size_t stride = 0;

  [[nodiscard]] float* row(std::size_t index) const { return data + index * stride; }
  void clear() const { std::fill_n(data, rows * stride, 0.0F); }
};

/// Cuts one thread's scratch into panels.
class Panels {
 public:
  Panels(std::size_t length, std::size_t width, float* memory)
      : length_{round_up(length, gemm_block)}, width_{round_up(width, gemm_block)}, next_{memory} {}

  /// Enough for either pass.
  static std::size_t floats_needed(std::size_t longest, std::size_t width) {
    const std::size_t length = round_up(longest, gemm_block) + row_padding;
    return length * (8 * round_up(width, gemm_block) + 2 * gemm_block);
  }

  Panel per_position() { return take(length_, width_, width_); }
  Panel transposed() { return take(width_, length_, length_ + row_padding); }
  Panel scores() { return take(gemm_block, length_, length_ + row_padding); }

 private:
  /// Rows a power of two apart would compete for the same cache sets.
  static constexpr std::size_t row_padding = 16;

  Panel take(std::size_t rows, std::size_t cols, std::size_t stride) {
    return {std::exchange(next_, next_ + rows * stride), rows, cols, stride};
  }

  std::size_t length_;
  std::size_t width_;
  float* next_;
};

/// A head's columns of one tensor, from the first row of its sequence on.
struct HeadColumns {
  float* data = nullptr;
  std::size_t stride = 0;

  [[nodiscard]] float* row(std::size_t position) const { return data + position * stride; }
};

struct HeadTensors {
  HeadColumns queries;
  HeadColumns keys;
  HeadColumns values;
};

/// One query head of one sequence.
class Head {
 public:
  Head(const VectorMath& math, std::size_t length, std::size_t width, std::size_t window)
      : math_{math},
        length_{length},
        width_{width},
        window_{window == 0 ? length : window},
        scale_{1 / std::sqrt(static_cast<float>(width))} {}

  void forward(const HeadTensors& input, HeadColumns result, HeadColumns statistics, Panels panels) const {
    const Panel queries = load(input.queries, scale_, panels.per_position());
    const Panel keys_t = load_transposed(input.keys, panels.transposed());
    const Panel values = load(input.values, 1, panels.per_position());
    const Panel output = panels.per_position();
    const Panel scores = panels.scores();
    for (std::size_t first = 0; first < length_; first += gemm_block) {
      const Block block = block_at(first);
      score(queries, keys_t, block, scores);
      for (std::size_t position = first; position < block.end; ++position) {
        float* row = scores.row(position - first);
        mask(row, position, block);
        const float largest = math_.maximum(row, block.keys);
        const float sum = math_.exponentials(row, largest, row, block.keys);
        math_.scale(row, 1 / sum, row, block.keys);
        *statistics.row(position) = largest + std::log(sum);
      }
      multiply_values(scores, values, block, output);
    }
    store(output, 1, result);
  }

  void backward(const HeadTensors& input, HeadColumns statistics, HeadColumns d_result,
                const HeadTensors& d_input, Panels panels) const {
    const Panel queries = load(input.queries, scale_, panels.per_position());
    const Panel keys = load(input.keys, 1, panels.per_position());
    const Panel keys_t = load_transposed(input.keys, panels.transposed());
    const Panel values_t = load_transposed(input.values, panels.transposed());
    const Panel d_output = load(d_result, 1, panels.per_position());
    const Panel d_queries = panels.per_position();
    const Panel d_keys = panels.per_position();
    const Panel d_values = panels.per_position();
    const Panel scores = panels.scores();
    const Panel d_scores = panels.scores();
    d_keys.clear();
    d_values.clear();
    for (std::size_t first = 0; first < length_; first += gemm_block) {
      const Block block = block_at(first);
      score(queries, keys_t, block, scores);
      score(d_output, values_t, block, d_scores);
      for (std::size_t position = first; position < block.end; ++position) {
        float* row = scores.row(position - first);
        float* d_row = d_scores.row(position - first);
        mask(row, position, block);
        math_.exponentials(row, *statistics.row(position), row, block.keys);
        math_.softmax_backward(row, math_.dot(row, d_row, block.keys), d_row, block.keys);
      }
      multiply_values(d_scores, keys, block, d_queries);
      accumulate_transposed(d_scores, queries, block, d_keys);
      accumulate_transposed(scores, d_output, block, d_values);
    }
    store(d_queries, scale_, d_input.queries);
    store(d_keys, 1, d_input.keys);
    store(d_values, 1, d_input.values);
  }

 private:
  /// The queries [first, end), and the whole blocks of keys that any of them sees.
  struct Block {
    std::size_t first = 0;
    std::size_t end = 0;
    std::size_t first_key = 0;
    std::size_t keys = 0;
  };

  [[nodiscard]] std::size_t first_seen_by(std::size_t position) const {
    return position + 1 - std::min(window_, position + 1);
  }

  [[nodiscard]] Block block_at(std::size_t first) const {
    const std::size_t first_key = first_seen_by(first) / gemm_block * gemm_block;
    return {first, std::min(first + gemm_block, length_), first_key, first + gemm_block - first_key};
  }

  void prefetch_after(HeadColumns columns, std::size_t position) const {
    prefetch(columns.row(std::min(position + 8, length_ - 1)), width_);
  }

  [[nodiscard]] Panel load(HeadColumns columns, float factor, Panel panel) const {
    const std::size_t clean = width_ == panel.cols ? length_ : 0;
    std::fill(panel.row(clean), panel.row(panel.rows), 0.0F);
    for (std::size_t position = 0; position < length_; ++position) {
      prefetch_after(columns, position);
      math_.scale(columns.row(position), factor, panel.row(position), width_);
    }
    return panel;
  }

  /// The panel's rows past the head's width are never read.
  [[nodiscard]] Panel load_transposed(HeadColumns columns, Panel panel) const {
    for (std::size_t col = 0; col < width_; ++col)
      std::fill(panel.row(col) + length_, panel.row(col) + panel.cols, 0.0F);
    for (std::size_t position = 0; position < length_; ++position) {
      prefetch_after(columns, position);
      const float* source = columns.row(position);
      for (std::size_t col = 0; col < width_; ++col) panel.row(col)[position] = source[col];
    }
    return panel;
  }

  void store(const Panel& panel, float factor, HeadColumns columns) const {
    for (std::size_t position = 0; position < length_; ++position) {
      prefetch_after(columns, position);
      math_.scale(panel.row(position), factor, columns.row(position), width_);
    }
  }

  /// Hides the keys of a block that one query does not see.
  void mask(float* row, std::size_t position, const Block& block) const {
    std::fill(row, row + (first_seen_by(position) - block.first_key), -INFINITY);
    std::fill(row + (position + 1 - block.first_key), row + block.keys, -INFINITY);
  }

  /// scores = the block's rows of `left`, times the columns of `right` that they see.
  void score(const Panel& left, const Panel& right, const Block& block, const Panel& scores) const {
    math_.multiply({.rows = tiled_rows(block),
                    .cols = block.keys,
                    .depth = width_,
                    .a = left.row(block.first),
                    .a_row_stride = left.stride,
                    .b = right.data + block.first_key,
                    .b_stride = right.stride,
                    .c = scores.data,
                    .c_stride = scores.stride});
  }

  /// The block's rows of `output` = scores * values.
  void multiply_values(const Panel& scores, const Panel& values, const Block& block,
                       const Panel& output) const {
    math_.multiply({.rows = tiled_rows(block),
                    .cols = values.cols,
                    .depth = block.end - block.first_key,
                    .a = scores.data,
                    .a_row_stride = scores.stride,
                    .b = values.row(block.first_key),
                    .b_stride = values.stride,
                    .c = output.row(block.first),
                    .c_stride = output.stride});
  }

  /// totals += transpose(scores) * the block's rows of `values`.
  void accumulate_transposed(const Panel& scores, const Panel& values, const Block& block,
                             const Panel& totals) const {
    math_.multiply({.rows = block.keys,
                    .cols = values.cols,
                    .depth = block.end - block.first,
                    .a = scores.data,
                    .a_row_stride = 1,
                    .a_depth_stride = scores.stride,
                    .b = values.row(block.first),
                    .b_stride = values.stride,
                    .c = totals.row(block.first_key),
                    .c_stride = totals.stride,
                    .accumulate = true});
  }

  static std::size_t tiled_rows(const Block& block) { return round_up(block.end - block.first, 4); }

  const VectorMath& math_;
  std::size_t length_;
  std::size_t width_;
  std::size_t window_;
  float scale_;
};

}  // namespace troupe::compute
