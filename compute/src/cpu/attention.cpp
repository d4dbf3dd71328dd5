// Causal attention, one head and one block of queries at a time. Scores never leave the cache, those
// above the diagonal are skipped, and the backward pass computes them again instead of storing them.

#include "cpu/cpu_context.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace troupe::compute {
namespace {

/// A matrix in scratch memory, padded to whole product blocks.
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
  Panels(const AttentionShape& shape, float* memory)
      : length_{round_up(shape.length, product_block)},
        width_{round_up(shape.head_width, product_block)},
        next_{memory} {}

  /// Enough for either pass.
  static std::size_t floats_needed(const AttentionShape& shape) {
    const std::size_t length = round_up(shape.length, product_block) + spread;
    return length * (8 * round_up(shape.head_width, product_block) + 2 * product_block);
  }

  Panel per_position() { return take(length_, width_, width_); }
  Panel transposed() { return take(width_, length_, length_ + spread); }
  Panel scores() { return take(product_block, length_, length_ + spread); }

 private:
  /// Rows a power of two apart would compete for the same cache sets.
  static constexpr std::size_t spread = 16;

  Panel take(std::size_t rows, std::size_t cols, std::size_t stride) {
    return {std::exchange(next_, next_ + rows * stride), rows, cols, stride};
  }

  std::size_t length_;
  std::size_t width_;
  float* next_;
};

enum class Part : std::uint8_t { Queries, Keys, Values };

/// One head of one sequence.
class Head {
 public:
  Head(const VectorMath& math, const AttentionShape& shape, std::size_t index)
      : math_{math},
        shape_{shape},
        index_{index},
        scale_{1 / std::sqrt(static_cast<float>(shape.head_width))} {}

  void forward(const Attention& kernel, Panels panels) const {
    const Panel queries = load(kernel.qkv, Part::Queries, scale_, panels.per_position());
    const Panel keys_t = load_transposed(kernel.qkv, Part::Keys, panels.transposed());
    const Panel values = load(kernel.qkv, Part::Values, 1, panels.per_position());
    const Panel output = panels.per_position();
    const Panel scores = panels.scores();
    for (std::size_t first = 0; first < shape_.length; first += product_block) {
      score(queries, keys_t, first, scores);
      for (std::size_t position = first; position < block_end(first); ++position) {
        float* row = scores.row(position - first);
        const std::size_t visible = mask(row, position);
        const float largest = math_.maximum(row, visible);
        const float sum = math_.exponentials(row, largest, row, visible);
        math_.scale(row, 1 / sum, row, visible);
        statistic(kernel.statistics, position) = largest + std::log(sum);
      }
      weigh(scores, values, first, output);
    }
    store(output, 1, kernel.output, Part::Queries);
  }

  void backward(const AttentionBackward& kernel, Panels panels) const {
    const Panel queries = load(kernel.qkv, Part::Queries, scale_, panels.per_position());
    const Panel keys = load(kernel.qkv, Part::Keys, 1, panels.per_position());
    const Panel keys_t = load_transposed(kernel.qkv, Part::Keys, panels.transposed());
    const Panel values_t = load_transposed(kernel.qkv, Part::Values, panels.transposed());
    const Panel d_output = load(kernel.d_output, Part::Queries, 1, panels.per_position());
    const Panel d_queries = panels.per_position();
    const Panel d_keys = panels.per_position();
    const Panel d_values = panels.per_position();
    const Panel scores = panels.scores();
    const Panel d_scores = panels.scores();
    d_keys.clear();
    d_values.clear();
    for (std::size_t first = 0; first < shape_.length; first += product_block) {
      score(queries, keys_t, first, scores);
      score(d_output, values_t, first, d_scores);
      for (std::size_t position = first; position < block_end(first); ++position) {
        float* row = scores.row(position - first);
        float* d_row = d_scores.row(position - first);
        const std::size_t visible = mask(row, position);
        math_.exponentials(row, statistic(kernel.statistics, position), row, visible);
        math_.softmax_backward(row, math_.dot(row, d_row, visible), d_row, visible);
      }
      weigh(d_scores, keys, first, d_queries);
      spread_back(d_scores, queries, first, d_keys);
      spread_back(scores, d_output, first, d_values);
    }
    store(d_queries, scale_, kernel.d_qkv, Part::Queries);
    store(d_keys, 1, kernel.d_qkv, Part::Keys);
    store(d_values, 1, kernel.d_qkv, Part::Values);
  }

 private:
  [[nodiscard]] std::size_t block_end(std::size_t first) const {
    return std::min(first + product_block, shape_.length);
  }

  [[nodiscard]] float& statistic(const Tensor& statistics, std::size_t position) const {
    return row_of(statistics)[index_ * shape_.length + position];
  }

  /// This head's columns at one position. A tensor with a single part is addressed as Queries.
  [[nodiscard]] float* columns(const Tensor& tensor, Part part, std::size_t position) const {
    return row_of(tensor, index_ / shape_.heads * shape_.length + position) +
           static_cast<std::size_t>(part) * shape_.width() + index_ % shape_.heads * shape_.head_width;
  }

  void prefetch_after(const Tensor& tensor, Part part, std::size_t position) const {
    prefetch(columns(tensor, part, std::min(position + 8, shape_.length - 1)), shape_.head_width);
  }

  void clear_if_padded(const Panel& panel) const {
    if (panel.rows * panel.cols != shape_.length * shape_.head_width) panel.clear();
  }

  [[nodiscard]] Panel load(const Tensor& tensor, Part part, float factor, Panel panel) const {
    clear_if_padded(panel);
    for (std::size_t position = 0; position < shape_.length; ++position) {
      prefetch_after(tensor, part, position);
      math_.scale(columns(tensor, part, position), factor, panel.row(position), shape_.head_width);
    }
    return panel;
  }

  [[nodiscard]] Panel load_transposed(const Tensor& tensor, Part part, Panel panel) const {
    clear_if_padded(panel);
    for (std::size_t position = 0; position < shape_.length; ++position) {
      prefetch_after(tensor, part, position);
      const float* source = columns(tensor, part, position);
      for (std::size_t col = 0; col < shape_.head_width; ++col) panel.row(col)[position] = source[col];
    }
    return panel;
  }

  void store(const Panel& panel, float factor, const Tensor& tensor, Part part) const {
    for (std::size_t position = 0; position < shape_.length; ++position) {
      prefetch_after(tensor, part, position);
      math_.scale(panel.row(position), factor, columns(tensor, part, position), shape_.head_width);
    }
  }

  /// Hides the later positions of a query's block, and returns how many scores its row has.
  static std::size_t mask(float* row, std::size_t position) {
    const std::size_t visible = round_up(position + 1, product_block);
    std::fill(row + position + 1, row + visible, -INFINITY);
    return visible;
  }

  /// scores = the block of `left` that starts at `first`, times the columns of `right` up to its end.
  void score(const Panel& left, const Panel& right, std::size_t first, const Panel& scores) const {
    math_.multiply({.rows = product_block,
                    .cols = first + product_block,
                    .depth = shape_.head_width,
                    .a = left.row(first),
                    .a_row_stride = left.stride,
                    .b = right.data,
                    .b_stride = right.stride,
                    .c = scores.data,
                    .c_stride = scores.stride});
  }

  /// The block of `output` that starts at `first` = scores * values.
  void weigh(const Panel& scores, const Panel& values, std::size_t first, const Panel& output) const {
    math_.multiply({.rows = product_block,
                    .cols = values.cols,
                    .depth = block_end(first),
                    .a = scores.data,
                    .a_row_stride = scores.stride,
                    .b = values.data,
                    .b_stride = values.stride,
                    .c = output.row(first),
                    .c_stride = output.stride});
  }

  /// totals += transpose(scores) * the block of `values` that starts at `first`.
  void spread_back(const Panel& scores, const Panel& values, std::size_t first, const Panel& totals) const {
    math_.multiply({.rows = first + product_block,
                    .cols = values.cols,
                    .depth = block_end(first) - first,
                    .a = scores.data,
                    .a_row_stride = 1,
                    .a_depth_stride = scores.stride,
                    .b = values.row(first),
                    .b_stride = values.stride,
                    .c = totals.data,
                    .c_stride = totals.stride,
                    .accumulate = true});
  }

  const VectorMath& math_;
  AttentionShape shape_;
  std::size_t index_;
  float scale_;
};

template <class Body>
void for_each_head(CpuContext& cpu, const AttentionShape& shape, const Body& body) {
  const std::size_t per_thread = Panels::floats_needed(shape);
  const std::span<float> scratch = cpu.scratch.take(per_thread * cpu.threads);
  cpu.in_parallel(shape.sequences * shape.heads, [&](Share share) {
    for (std::size_t index = share.begin; index < share.end; ++index) {
      body(Head{*cpu.math, shape, index}, Panels{shape, &scratch[per_thread * share.thread]});
    }
  });
}

}  // namespace

void run_on_cpu(CpuContext& cpu, const Attention& kernel) {
  for_each_head(cpu, kernel.shape, [&](const Head& head, Panels panels) { head.forward(kernel, panels); });
}

void run_on_cpu(CpuContext& cpu, const AttentionBackward& kernel) {
  for_each_head(cpu, kernel.shape, [&](const Head& head, Panels panels) { head.backward(kernel, panels); });
}

}  // namespace troupe::compute
