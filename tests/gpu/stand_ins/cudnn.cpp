// Takes the place of attention/cudnn.cpp: causal attention in plain loops, which knows the tensors only by
// the dimensions, strides, lengths and offsets that cuDNN would be given. It writes nothing past a sequence's
// length. It asks for as much workspace as cuDNN 9.19 does, and spoils the start of it.
// Its paged attention reads whole tiles of keys, and multiplies the values that are masked by 0.

#include <troupe/runtime/error.hpp>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "attention/fused.hpp"
#include "errors.hpp"
#include "gpu/emulator/emulator.hpp"
#include "libraries.hpp"

namespace troupe::gpu {
namespace {

using compute::BFloat16;

/// One head of one sequence, in one tensor.
template <class Element>
struct StridedRows {
  Element* start;
  FusedShape::Strides strides;

  [[nodiscard]] Element& at(std::int64_t row, std::int64_t i = 0) const {
    return start[row * strides[2] + i * strides[3]];
  }
};

class StridedSequence {
 public:
  StridedSequence(const FusedShape& shape, const FusedTensors& tensors, std::int64_t sequence)
      : shape_{shape},
        tensors_{tensors},
        sequence_{sequence},
        length_{shape.layout == FusedLayout::Dense ? shape.length : tensors.lengths[sequence]} {
    emulator::require(length_ >= 0 && length_ <= shape.length, "a sequence fits the plan's length");
    if (shape.layout != FusedLayout::Ragged) return;
    const auto fits = [&](const std::int64_t* offsets, const FusedShape::Strides& strides) {
      return offsets[sequence] >= 0 && offsets[sequence + 1] - offsets[sequence] == length_ * strides[2];
    };
    emulator::require(fits(tensors.offsets.qkv, shape.qkv_strides) &&
                          fits(tensors.offsets.output, shape.output_strides) &&
                          fits(tensors.offsets.statistics, shape.statistics_strides),
                      "ragged offsets count elements, and agree with the lengths");
  }

  void run() const {
    for (std::int64_t head = 0; length_ > 0 && head < shape_.key_heads; ++head) {
      std::vector<double> d_keys(length_ * shape_.width);
      std::vector<double> d_values(d_keys.size());
      for (std::int64_t at = 0; at < group() * length_; ++at) {
        const Query query{head * group() + at / length_, at % length_};
        if (shape_.backward) {
          backward(query, d_keys, d_values);
        } else {
          forward(query);
        }
      }
      if (!shape_.backward) continue;
      write(d_keys, input(tensors_.d_qkv[1], head), 0);
      write(d_values, input(tensors_.d_qkv[2], head), 0);
    }
  }

 private:
  struct Query {
    std::int64_t head;
    std::int64_t row;
  };

  void forward(const Query& query) const {
    double denominator = 0;
    for (std::int64_t seen = first_seen(query); seen <= query.row; ++seen)
      denominator += std::exp(score(query, seen));
    statistic(query) = static_cast<float>(std::log(denominator));
    const auto values = input(tensors_.qkv[2], query.head / group());
    std::vector<double> sums(shape_.width);
    for (std::int64_t seen = first_seen(query); seen <= query.row; ++seen) {
      const double weight = probability(query, seen);
      for (std::int64_t i = 0; i < shape_.width; ++i) sums[i] += weight * values.at(seen, i).value();
    }
    write(sums, output(tensors_.output, query.head), query.row);
  }

  void backward(const Query& query, std::vector<double>& d_keys, std::vector<double>& d_values) const {
    const auto queries = input(tensors_.qkv[0], query.head);
    const auto keys = input(tensors_.qkv[1], query.head / group());
    const auto values = input(tensors_.qkv[2], query.head / group());
    const auto attended = output(tensors_.output, query.head);
    const auto d_output = output(tensors_.d_output, query.head);
    std::vector<double> d_query(shape_.width);
    for (std::int64_t seen = first_seen(query); seen <= query.row; ++seen) {
      const double weight = probability(query, seen);
      double d_score = 0;
      for (std::int64_t i = 0; i < shape_.width; ++i) {
        d_score += shape_.scale * weight * d_output.at(query.row, i).value() *
                   (values.at(seen, i).value() - attended.at(query.row, i).value());
      }
      for (std::int64_t i = 0; i < shape_.width; ++i) {
        d_query[i] += d_score * keys.at(seen, i).value();
        d_keys[seen * shape_.width + i] += d_score * queries.at(query.row, i).value();
        d_values[seen * shape_.width + i] += weight * d_output.at(query.row, i).value();
      }
    }
    write(d_query, input(tensors_.d_qkv[0], query.head), query.row);
  }

  void write(const std::vector<double>& rows, const StridedRows<BFloat16>& to, std::int64_t first_row) const {
    for (std::int64_t at = 0; at < std::ssize(rows); ++at)
      to.at(first_row + at / shape_.width, at % shape_.width) = BFloat16::from(static_cast<float>(rows[at]));
  }

  [[nodiscard]] std::int64_t group() const { return shape_.query_heads / shape_.key_heads; }
  [[nodiscard]] std::int64_t first_seen(const Query& query) const {
    return shape_.window == 0 ? 0 : std::max<std::int64_t>(query.row + 1 - shape_.window, 0);
  }

  template <class Element>
  [[nodiscard]] StridedRows<Element> rows_of(void* data, const FusedShape::Strides& strides,
                                             const std::int64_t* offsets, std::int64_t head) const {
    const std::int64_t start =
        shape_.layout == FusedLayout::Ragged ? offsets[sequence_] : sequence_ * strides[0];
    return {static_cast<Element*>(data) + start + head * strides[1], strides};
  }
  [[nodiscard]] StridedRows<BFloat16> input(void* data, std::int64_t head) const {
    return rows_of<BFloat16>(data, shape_.qkv_strides, tensors_.offsets.qkv, head);
  }
  [[nodiscard]] StridedRows<BFloat16> output(void* data, std::int64_t head) const {
    return rows_of<BFloat16>(data, shape_.output_strides, tensors_.offsets.output, head);
  }
  [[nodiscard]] float& statistic(const Query& query) const {
    return rows_of<float>(tensors_.statistics, shape_.statistics_strides, tensors_.offsets.statistics,
                          query.head)
        .at(query.row);
  }

  [[nodiscard]] double score(const Query& query, std::int64_t seen) const {
    const auto queries = input(tensors_.qkv[0], query.head);
    const auto keys = input(tensors_.qkv[1], query.head / group());
    double sum = 0;
    for (std::int64_t i = 0; i < shape_.width; ++i)
      sum += queries.at(query.row, i).value() * keys.at(seen, i).value();
    return sum * shape_.scale;
  }
  [[nodiscard]] double probability(const Query& query, std::int64_t seen) const {
    return std::exp(score(query, seen) - statistic(query));
  }

  const FusedShape& shape_;
  const FusedTensors& tensors_;
  std::int64_t sequence_;
  std::int64_t length_;
};

/// One sequence of a paged plan.
class PagedSequence {
 public:
  PagedSequence(const PagedShape& shape, const PagedTensors& tensors, std::int64_t sequence)
      : shape_{shape},
        tensors_{tensors},
        pages_{tensors.lists.table + sequence * shape.table_cols},
        rows_{tensors.lists.query_lengths[sequence]},
        length_{tensors.lists.key_lengths[sequence]},
        queries_{static_cast<const BFloat16*>(tensors.queries) +
                 start_of(sequence, tensors.lists.query_offsets, shape.query_row_stride)},
        output_{static_cast<BFloat16*>(tensors.output) +
                start_of(sequence, tensors.lists.output_offsets, shape.query_heads * shape.width)} {
    emulator::require(rows_ >= 0 && rows_ <= shape.most_queries && rows_ <= length_ &&
                          length_ <= shape.table_cols * shape.page_tokens,
                      "a sequence fits the plan, and has a key for each query");
    emulator::require(std::all_of(pages_, pages_ + shape.table_cols,
                                  [&](std::int32_t page) { return page >= 0 && page < shape.pages; }),
                      "every entry of a page table is a page");
  }

  void run() const {
    for (std::int64_t at = 0; at < rows_ * shape_.query_heads; ++at)
      attend(at / shape_.query_heads, at % shape_.query_heads);
  }

 private:
  static constexpr std::int64_t key_tile = 64;

  [[nodiscard]] std::int64_t start_of(std::int64_t sequence, const std::int64_t* offsets,
                                      std::int64_t row_stride) const {
    if (!shape_.is_ragged()) return sequence * row_stride;
    emulator::require(
        offsets[sequence] >= 0 && offsets[sequence + 1] - offsets[sequence] == rows_ * row_stride,
        "ragged offsets count elements, and agree with the lengths");
    return offsets[sequence];
  }

  [[nodiscard]] const BFloat16* cached(const void* cache, std::int64_t position,
                                       std::int64_t query_head) const {
    const std::int64_t token =
        pages_[position / shape_.page_tokens] * shape_.page_tokens + position % shape_.page_tokens;
    const std::int64_t head = query_head / (shape_.query_heads / shape_.key_heads);
    return static_cast<const BFloat16*>(cache) + (token * shape_.key_heads + head) * shape_.width;
  }

  void attend(std::int64_t row, std::int64_t head) const {
    const BFloat16* query = queries_ + row * shape_.query_row_stride + head * shape_.width;
    const std::int64_t own = length_ - rows_ + row;
    const std::int64_t end =
        std::min((own / key_tile + 1) * key_tile, shape_.table_cols * shape_.page_tokens);
    double denominator = 0;
    std::vector<double> sums(shape_.width);
    for (std::int64_t position = 0; position < end; ++position) {
      const BFloat16* key = cached(tensors_.keys, position, head);
      const BFloat16* value = cached(tensors_.values, position, head);
      double score = 0;
      for (std::int64_t i = 0; i < shape_.width; ++i) score += query[i].value() * key[i].value();
      const bool is_seen = position <= own && (shape_.window == 0 || position + shape_.window > own);
      const double weight = std::exp(score * shape_.scale + (is_seen ? 0 : -HUGE_VAL));
      denominator += weight;
      for (std::int64_t i = 0; i < shape_.width; ++i) sums[i] += weight * value[i].value();
    }
    BFloat16* result = output_ + (row * shape_.query_heads + head) * shape_.width;
    for (std::int64_t i = 0; i < shape_.width; ++i)
      result[i] = BFloat16::from(static_cast<float>(sums[i] / denominator));
  }

  const PagedShape& shape_;
  const PagedTensors& tensors_;
  const std::int32_t* pages_;
  std::int64_t rows_;
  std::int64_t length_;
  const BFloat16* queries_;
  BFloat16* output_;
};

constexpr std::size_t least_workspace_bytes = 1024;

/// Queues `attend(sequence)` for each sequence, as one kernel of cuDNN.
void launch_stand_in(Queue& queue, std::initializer_list<const void*> addresses, std::size_t workspace_bytes,
                     std::int64_t sequences, const std::function<void(std::int64_t)>& attend) {
  for (const void* address : addresses) {
    emulator::require(reinterpret_cast<std::uintptr_t>(address) % 16 == 0,
                      "cuDNN's tensors are aligned to 16 bytes");
  }
  void* workspace = queue.scratch().take(workspace_bytes);
  if (emulator::status_of(queue.stream()) != cudaSuccess) throw_library_failure("cuDNN cannot run attention");
  ++emulator::counts().fused_attentions;
  const auto work = [workspace, sequences, attend] {
    std::memset(workspace, 0xFF, least_workspace_bytes);
    for (std::int64_t sequence = 0; sequence < sequences; ++sequence) attend(sequence);
    return true;
  };
  emulator::enqueue(queue.stream(), work, "stand_in_cudnn_sdpa");
}

class StandInPagedPlan final : public PagedPlan {
 public:
  StandInPagedPlan(Queue& queue, const PagedShape& shape) : queue_{queue}, shape_{shape} {}

  void run(const PagedTensors& tensors) override {
    const PagedLists& lists = tensors.lists;
    launch_stand_in(
        queue_,
        {tensors.queries, tensors.keys, tensors.values, tensors.output, lists.table, lists.query_lengths,
         lists.key_lengths, lists.query_offsets, lists.output_offsets},
        least_workspace_bytes, shape_.sequences,
        [shape = shape_, tensors](std::int64_t sequence) { PagedSequence{shape, tensors, sequence}.run(); });
    if (shape_.is_ragged()) ++emulator::counts().ragged_attentions;
  }

 private:
  Queue& queue_;
  PagedShape shape_;
};

class StandInPlan final : public FusedPlan {
 public:
  StandInPlan(Queue& queue, const FusedShape& shape) : queue_{queue}, shape_{shape} {}

  void run(const FusedTensors& tensors) override {
    const RaggedOffsets& offsets = tensors.offsets;
    launch_stand_in(queue_,
                    {tensors.qkv[0], tensors.qkv[1], tensors.qkv[2], tensors.output, tensors.statistics,
                     tensors.d_output, tensors.d_qkv[0], tensors.d_qkv[1], tensors.d_qkv[2], tensors.lengths,
                     offsets.qkv, offsets.output, offsets.statistics},
                    workspace_bytes(), shape_.sequences, [shape = shape_, tensors](std::int64_t sequence) {
                      StridedSequence{shape, tensors, sequence}.run();
                    });
    if (shape_.layout == FusedLayout::Ragged) ++emulator::counts().ragged_attentions;
  }

 private:
  [[nodiscard]] std::size_t workspace_bytes() const {
    const std::size_t side = compute::round_up(shape_.length, 64);
    const std::size_t scores = shape_.backward ? shape_.sequences * shape_.query_heads * side * side : 0;
    return std::max(least_workspace_bytes, scores * sizeof(BFloat16));
  }

  Queue& queue_;
  FusedShape shape_;
};

class StandInAttention final : public FusedAttention {
 public:
  StandInAttention(Queue& queue, Version compute_capability)
      : queue_{queue}, compute_capability_{compute_capability} {}

  std::unique_ptr<FusedPlan> plan(const FusedShape& shape) override {
    check_layout(shape);
    if (shape.width % 8 != 0) throw Unsupported{"hidden_dim should be multiple of 8"};
    // As on Ampere, where only forward takes wide heads.
    if (shape.backward && shape.width > 128) throw Unsupported{"hidden_dim should be at most 128"};
    if (shape.layout == FusedLayout::Ragged && emulator::controls().cudnn_refuses_ragged)
      throw Unsupported{"they need cuDNN 9.6"};
    ++emulator::counts().cudnn_plans;
    return std::make_unique<StandInPlan>(queue_, shape);
  }

  std::unique_ptr<PagedPlan> plan(const PagedShape& shape) override {
    emulator::require(shape.sequences > 0 && shape.pages > 0 && shape.table_cols > 0,
                      "a paged plan has a sequence and a page");
    if (shape.width % 8 != 0) throw Unsupported{"hidden_dim should be multiple of 8"};
    if (shape.is_ragged() && emulator::controls().cudnn_refuses_ragged)
      throw Unsupported{"Paged caches are not supported in combination with ragged offsets."};
    ++emulator::counts().cudnn_plans;
    return std::make_unique<StandInPagedPlan>(queue_, shape);
  }

 private:
  void check_layout(const FusedShape& shape) const {
    emulator::require(shape.sequences > 0 && shape.key_heads > 0 && shape.query_heads % shape.key_heads == 0,
                      "a plan has a sequence, and key heads that divide its query heads");
    emulator::require(shape.qkv_strides[3] == 1 && shape.output_strides[3] == 1,
                      "a head's elements are neighbours");
    if (shape.layout == FusedLayout::Ragged) {
      emulator::require(!shape.backward, "no backward plan is ragged");
      emulator::require(compute_capability_.major != 8 && compute_capability_.major != 12,
                        "statistics are not ragged on compute capability 8.x or 12.x");
    } else {
      emulator::require(shape.statistics_strides ==
                            FusedShape::Strides{shape.query_heads * shape.length, shape.length, 1, 1},
                        "statistics that are not ragged are dense, by sequence, head and position");
    }
  }

  Queue& queue_;
  Version compute_capability_;
};

}  // namespace

LibraryUse describe_cudnn() { return {"cuDNN", Version{9, 0}, Version{9, 0}, "a stand-in", without_cudnn}; }

std::unique_ptr<FusedAttention> make_fused_attention(Queue& queue, Version compute_capability) {
  return std::make_unique<StandInAttention>(queue, compute_capability);
}

}  // namespace troupe::gpu
