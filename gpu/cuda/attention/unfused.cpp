// The work is cut up three ways. A stack is some key heads that cuBLAS takes as one batch: the same head of
// several sequences, or several heads of one sequence. The query heads that share a key take turns. And each
// turn goes through the queries in tiles, which meet only the keys that they can see.

#include "unfused.hpp"

#include <algorithm>

#include "kernels/attention.hpp"

namespace troupe::gpu {
namespace {

using compute::DType;
using compute::Tensor;

constexpr std::size_t query_tile = 512;
/// The scores of a stack's tile, unless one head's are more.
constexpr std::size_t most_tile_scores = std::size_t{1} << 24U;
constexpr std::size_t most_stacked = 1024;
/// Rows of scores start on a multiple of this many keys, as cuBLAS's fast kernels need.
constexpr std::size_t key_alignment = 8;

struct HeadStack {
  std::size_t sequence;  ///< Of the first in the stack.
  std::size_t key_head;  ///< Likewise.
  std::size_t count;
};

/// Some neighbouring positions.
struct PositionRange {
  std::size_t first;
  std::size_t count;
};

class UnfusedPass {
 public:
  UnfusedPass(Queue& queue, GemmEngine& gemm, const DenseBatch& batch)
      : queue_{queue},
        gemm_{gemm},
        batch_{batch},
        tensors_{batch.tensors},
        heads_{batch.heads},
        group_{heads_.queries / heads_.keys},
        window_{batch.window == 0 ? batch.length : std::min(batch.window, batch.length)},
        stacks_heads_{heads_.keys > batch.sequences} {
    const std::size_t tile = std::min(query_tile, batch.length);
    const std::size_t keys =
        compute::round_up(std::min(batch.length, tile + window_ + key_alignment), key_alignment);
    stack_size_ = std::clamp<std::size_t>(most_tile_scores / (tile * keys), 1,
                                          std::min(most_stacked, std::max(heads_.keys, batch.sequences)));
    if (tensors_.is_backward()) {
      // The sums for a stack's keys and values are as long as the sequences, whatever the window.
      stack_size_ = std::clamp<std::size_t>(most_tile_scores / (batch.length * heads_.width), 1, stack_size_);
    }
    const std::size_t rows = stack_size_ * tile;
    const std::size_t backward = tensors_.is_backward() ? 1 : 0;
    const DType type = tensors_.qkv.type;
    const Tensor sums = unplaced(DType::F32, backward * stack_size_ * batch.length, heads_.width);
    const auto placed = queue.scratch().place<6>(
        {unplaced(DType::F32, rows, keys), unplaced(type, rows, keys),
         unplaced(DType::F32, backward * rows, keys), unplaced(type, backward * rows, keys), sums, sums});
    scratch_ = {placed[0], placed[1], placed[2], placed[3], placed[4], placed[5]};
  }

  void run() const {
    const std::size_t across = stacks_heads_ ? heads_.keys : batch_.sequences;
    for (std::size_t other = 0; other < (stacks_heads_ ? batch_.sequences : heads_.keys); ++other) {
      for (std::size_t first = 0; first < across; first += stack_size_) {
        const std::size_t count = std::min(stack_size_, across - first);
        run_stack(stacks_heads_ ? HeadStack{other, first, count} : HeadStack{first, other, count});
      }
    }
  }

 private:
  /// One query head for each key head of a stack, over one tile of the queries.
  struct Tile {
    HeadStack stack;
    std::size_t query_head;  ///< That of the first in the stack.
    PositionRange queries;
    PositionRange keys;
  };

  struct Temporaries {
    Tensor scores;
    Tensor probabilities;
    Tensor d_probabilities;
    Tensor d_scores;
    Tensor d_keys;  ///< F32 sums over the tiles and the query heads.
    Tensor d_values;
  };

  void run_stack(const HeadStack& stack) const {
    queue_.clear(scratch_.d_keys);
    queue_.clear(scratch_.d_values);
    for (std::size_t query_in_group = 0; query_in_group < group_; ++query_in_group) {
      for (std::size_t first = 0; first < batch_.length; first += query_tile) {
        const std::size_t end = std::min(first + query_tile, batch_.length);
        const std::size_t first_key =
            (first + 1 - std::min(first + 1, window_)) / key_alignment * key_alignment;
        const Tile tile{stack,
                        stack.key_head * group_ + query_in_group,
                        {first, end - first},
                        {first_key, end - first_key}};
        if (tensors_.is_backward()) {
          backward(tile);
        } else {
          forward(tile);
        }
      }
    }
    if (!tensors_.is_backward()) return;
    const PositionRange all{0, batch_.length};
    kernels::store_sums(queue_, scratch_.d_keys, keys_in(tensors_.d_qkv, stack, all), stack.count);
    kernels::store_sums(queue_, scratch_.d_values, values_in(tensors_.d_qkv, stack, all), stack.count);
  }

  void forward(const Tile& tile) const {
    kernels::causal_softmax(queue_, score(tile));
    multiply(tile, {scores_in(scratch_.probabilities, tile), values_in(tensors_.qkv, tile.stack, tile.keys),
                    queries_in(tensors_.output, tile)});
  }

  void backward(const Tile& tile) const {
    const kernels::CausalScores scores = score(tile);
    const Matrix d_output = queries_in(tensors_.d_output, tile);
    multiply(tile, {d_output, transposed(values_in(tensors_.qkv, tile.stack, tile.keys)),
                    scores_in(scratch_.d_probabilities, tile)});
    kernels::causal_softmax_backward(queue_, scores, scratch_.d_probabilities, scratch_.d_scores);

    const float scale = score_scale(heads_);
    const Matrix d_scores = scores_in(scratch_.d_scores, tile);
    const Matrix d_keys = sums_in(scratch_.d_keys, tile);
    const Matrix d_values = sums_in(scratch_.d_values, tile);
    multiply(tile, {transposed(scores_in(scratch_.probabilities, tile)), d_output, d_values, d_values.data});
    multiply(tile, {transposed(d_scores), queries_in(tensors_.qkv, tile), d_keys, d_keys.data, scale});
    multiply(tile, {d_scores, keys_in(tensors_.qkv, tile.stack, tile.keys), queries_in(tensors_.d_qkv, tile),
                    nullptr, scale});
  }

  /// Queues the multiplication that gives the scores, and describes them for the softmax.
  [[nodiscard]] kernels::CausalScores score(const Tile& tile) const {
    multiply(tile, {queries_in(tensors_.qkv, tile), transposed(keys_in(tensors_.qkv, tile.stack, tile.keys)),
                    scores_in(scratch_.scores, tile), nullptr, score_scale(heads_)});
    const std::size_t head = tile.stack.sequence * heads_.queries + tile.query_head;
    return {.scores = scratch_.scores.slice_rows(0, tile.stack.count * tile.queries.count),
            .probabilities = scratch_.probabilities,
            .statistics =
                static_cast<float*>(tensors_.statistics.data) + head * batch_.length + tile.queries.first,
            .statistics_stride = (stacks_heads_ ? group_ : heads_.queries) * batch_.length,
            .queries = tile.queries.count,
            .keys = tile.keys.count,
            .window = window_};
  }

  void multiply(const Tile& tile, Gemm gemm) const {
    gemm.batches = tile.stack.count;
    gemm_.run(gemm);
  }

  /// One head of a tensor that has a row for each token. In a stack of heads, the next is `head_step`
  /// further.
  [[nodiscard]] Matrix head_in(const Tensor& tensor, const HeadStack& stack, PositionRange rows,
                               std::size_t head, std::size_t head_step) const {
    const std::size_t first =
        (stack.sequence * batch_.length + rows.first) * tensor.cols + head * heads_.width;
    const std::size_t stride = stacks_heads_ ? head_step * heads_.width : batch_.length * tensor.cols;
    return {tensor.slice(first, 0).data, {tensor.type, rows.count, heads_.width, tensor.cols, stride}};
  }
  [[nodiscard]] Matrix queries_in(const Tensor& tensor, const Tile& tile) const {
    return head_in(tensor, tile.stack, tile.queries, tile.query_head, group_);
  }
  [[nodiscard]] Matrix keys_in(const Tensor& qkv, const HeadStack& stack, PositionRange rows) const {
    return head_in(qkv, stack, rows, heads_.queries + stack.key_head, 1);
  }
  [[nodiscard]] Matrix values_in(const Tensor& qkv, const HeadStack& stack, PositionRange rows) const {
    return head_in(qkv, stack, rows, heads_.queries + heads_.keys + stack.key_head, 1);
  }
  [[nodiscard]] static Matrix scores_in(const Tensor& tensor, const Tile& tile) {
    return {
        tensor.data,
        {tensor.type, tile.queries.count, tile.keys.count, tensor.cols, tile.queries.count * tensor.cols}};
  }
  [[nodiscard]] Matrix sums_in(const Tensor& sums, const Tile& tile) const {
    return {sums.slice(tile.keys.first * sums.cols, 0).data,
            {sums.type, tile.keys.count, sums.cols, sums.cols, batch_.length * sums.cols}};
  }

  Queue& queue_;
  GemmEngine& gemm_;
  const DenseBatch& batch_;
  const AttentionTensors& tensors_;
  const compute::Heads& heads_;
  std::size_t group_;   ///< The query heads for each key head.
  std::size_t window_;  ///< From 1 to the length.
  bool stacks_heads_;
  std::size_t stack_size_ = 1;
  Temporaries scratch_;
};

}  // namespace

void attend_unfused(Queue& queue, GemmEngine& gemm, const DenseBatch& batch) {
  UnfusedPass{queue, gemm, batch}.run();
}

}  // namespace troupe::gpu
