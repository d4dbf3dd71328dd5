// Drawing a token from each row of logits.
//
// The first kernel spreads the logits over the whole GPU, and summarises each chunk. The second has a block
// for each row. A greedy row needs only the summaries, and a plain draw reads one chunk again. Top-k and
// top-p search for the last token to keep, and skip the chunks that their summaries rule out.

#include <troupe/compute/ops/sample.hpp>

#include "cuda_ops.hpp"
#include "kernels/token_search.cuh"

namespace troupe::gpu::kernels {
namespace {

using compute::SampleSettings;

struct SampleJob {
  compute::Sample op;
  unsigned chunks;  ///< In each row.
  ChunkSummary* summaries;
  float* chunk_sums;

  [[nodiscard]] __device__ ChunkedLogits logits_of(std::size_t row) const {
    const bool is_bf16 = op.logits.type == compute::DType::BF16;
    const std::size_t row_bytes = op.logits.cols * (is_bf16 ? sizeof(BFloat16) : sizeof(float));
    return {data_of<std::byte>(op.logits) + row * row_bytes, is_bf16, static_cast<unsigned>(op.classes),
            chunks, summaries + row * chunks};
  }
};

/// A warp takes one chunk of one row.
__global__ void __launch_bounds__(block_threads) summarise_logits_kernel(const SampleJob job) {
  const std::size_t index = warp_in_grid() / job.chunks;
  if (index >= job.op.logits.rows) return;
  const auto chunk = static_cast<unsigned>(warp_in_grid() % job.chunks);
  const SampleSettings settings = data_of<SampleSettings>(job.op.settings)[index];
  const ChunkedLogits row = job.logits_of(index);
  const LaneTokens own = row.read(chunk);
  const RankedToken best = own.best_below({INFINITY});

  const auto sum_at = [&](float temperature) {
    const Tempering tempering = Tempering::of(best.logit, temperature);
    float sum = 0;
#pragma unroll
    for (int i = 0; i < logits_per_lane; ++i) {
      if (own.first + i < row.classes)
        sum += fabsf(own.logits[i]) <= FLT_MAX ? tempering.weight(own.logits[i]) : NAN;
    }
    return across_warp(sum, Plus{});
  };
  const float reported_sum = sum_at(settings.reported_temperature);
  const bool needs_own_sum =
      settings.temperature != 0 && settings.temperature != settings.reported_temperature;
  const float drawn_sum = needs_own_sum ? sum_at(settings.temperature) : reported_sum;
  if (lane() == 0) row.summaries[chunk] = {best, reported_sum, drawn_sum};
}

/// One warp's view of a summarised row. All its lanes must make each call.
class RowDraw {
 public:
  __device__ RowDraw(const ChunkedLogits& row, const SampleSettings& settings, float* chunk_sums)
      : row_{row},
        settings_{settings},
        chunk_sums_{chunk_sums},
        best_{best_of_summaries()},
        reported_{Tempering::of(best_.logit, settings.reported_temperature)},
        log_total_{logf(reported_total())},
        kept_{Tempering::of(best_.logit, settings.temperature)} {}

  [[nodiscard]] __device__ bool is_finite() const { return log_total_ <= FLT_MAX; }

  /// Applies top-k and then top-p. The whole block must call it.
  __device__ void truncate(bool has_top_k, bool has_top_p) {
#pragma unroll 1
    for (int stage = has_top_k ? 0 : 1; stage < (has_top_p ? 2 : 1); ++stage) {
      const TokenMeasure measure = stage == 0 ? TokenMeasure{{best_.logit, 0}} : kept_;
      const float target = stage == 0 ? floorf(settings_.top_k) : settings_.top_p * kept_total();
      kept_.last = token_by_rank(row_, measure, target, chunk_sums_);
      measure_chunks(row_, kept_, chunk_sums_);
      is_truncated_ = true;
    }
  }

  [[nodiscard]] __device__ compute::ScoredToken choose() const {
    if (settings_.temperature == 0) return scored(best_);
    const float id = token_by_id(
        row_, kept_, [&](unsigned chunk) { return kept_in(chunk); }, settings_.draw * kept_total());
    return scored({row_.logit_of(static_cast<unsigned>(id)), id});
  }

  /// Gives the likeliest token, then the next, and so on. It overwrites the summaries, so call it last.
  [[nodiscard]] __device__ compute::ScoredToken take_likeliest() const {
    const RankedToken taken = best_of_summaries();
    const unsigned chunk = static_cast<unsigned>(taken.id) / logits_per_chunk;
    const RankedToken next = row_.read(chunk).best_below(taken);
    // Only this lane reads that summary again, so the warp needs no barrier.
    if (chunk % warp_size == lane()) row_.summaries[chunk].best = next;
    return scored(taken);
  }

 private:
  [[nodiscard]] __device__ RankedToken best_of_summaries() const {
    RankedToken best;
    for (unsigned chunk = lane(); chunk < row_.chunks; chunk += warp_size) {
      const RankedToken candidate = row_.summaries[chunk].best;
      if (candidate.outranks(best)) best = candidate;
    }
    return best_across_warp(best);
  }

  [[nodiscard]] __device__ float reported_total() const {
    return sum_over_chunks(row_.chunks, [&](unsigned chunk) {
      const ChunkSummary& summary = row_.summaries[chunk];
      return summary.reported_sum * reported_.weight(summary.best.logit);
    });
  }

  [[nodiscard]] __device__ float kept_in(unsigned chunk) const {
    if (is_truncated_) return chunk_sums_[chunk];
    const ChunkSummary& summary = row_.summaries[chunk];
    return summary.drawn_sum * kept_.tempering.weight(summary.best.logit);
  }
  [[nodiscard]] __device__ float kept_total() const {
    return sum_over_chunks(row_.chunks, [&](unsigned chunk) { return kept_in(chunk); });
  }

  [[nodiscard]] __device__ compute::ScoredToken scored(const RankedToken& token) const {
    return {token.id, reported_.log_weight(token.logit) - log_total_};
  }

  ChunkedLogits row_;
  SampleSettings settings_;
  float* chunk_sums_;
  RankedToken best_;
  Tempering reported_;
  float log_total_;
  TokenMeasure kept_;
  bool is_truncated_ = false;
};

/// A block takes one row. Its first warp does everything but the search for top-k and top-p.
__global__ void __launch_bounds__(search_threads) draw_tokens_kernel(const SampleJob job) {
  const SampleSettings settings = data_of<SampleSettings>(job.op.settings)[blockIdx.x];
  const auto classes = static_cast<float>(job.op.classes);
  const bool has_top_k = settings.temperature != 0 && settings.top_k >= 1 && settings.top_k < classes;
  const bool has_top_p = settings.temperature != 0 && settings.top_p < 1;
  if (!has_top_k && !has_top_p && warp_in_block() != 0) return;

  RowDraw row{job.logits_of(blockIdx.x), settings, job.chunk_sums + std::size_t{blockIdx.x} * job.chunks};
  if (row.is_finite()) row.truncate(has_top_k, has_top_p);
  if (warp_in_block() != 0) return;

  static_assert(compute::most_alternatives <= warp_size, "each lane holds one alternative");
  compute::ScoredToken chosen{-1, 0};
  compute::ScoredToken alternative;
  if (row.is_finite()) {
    chosen = row.choose();
    const auto wanted =
        static_cast<int>(fminf(fminf(settings.alternatives, classes), float{compute::most_alternatives}));
#pragma unroll 1
    for (int rank = 0; rank < wanted; ++rank) {
      const compute::ScoredToken next = row.take_likeliest();
      if (rank == static_cast<int>(lane())) alternative = next;
    }
  }
  compute::SampleResult& result = data_of<compute::SampleResult>(job.op.results)[blockIdx.x];
  if (lane() == 0) result.chosen = chosen;
  if (lane() < compute::most_alternatives) result.alternatives[lane()] = alternative;
}

void run(Queue& queue, const compute::Sample& op) {
  const std::size_t rows = op.logits.rows;
  if (rows == 0) return;
  const std::size_t chunks = divide_up(op.classes, logits_per_chunk);
  const auto [summaries, chunk_sums] = queue.scratch().place<2>(
      {unplaced(compute::DType::F32, rows * chunks, sizeof(ChunkSummary) / sizeof(float)),
       unplaced(compute::DType::F32, rows, chunks)});
  const SampleJob job{op, static_cast<unsigned>(chunks), data_of<ChunkSummary>(summaries),
                      data_of<float>(chunk_sums)};
  launch(queue.stream(), warp_for_each(rows * chunks), summarise_logits_kernel, job);
  launch(queue.stream(), Grid{rows, search_threads, search_shared_floats}, draw_tokens_kernel, job);
}

}  // namespace

void add_sample_ops(CudaOps& ops) { ops.add<compute::Sample>(run); }

}  // namespace troupe::gpu::kernels
