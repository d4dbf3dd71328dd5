#pragma once

// Finding the token at which a sum over a row of logits reaches a target, without sorting. The sum goes by id
// to draw a token, and by rank for top-k and top-p. Sums have a fixed order, so every run finds the same
// token.

#include "logit_chunks.cuh"

namespace troupe::gpu::kernels {

/// A search by rank learns one digit of the logit in each pass. Its block has a warp for each value of a
/// digit.
inline constexpr unsigned digit_bits = 4;
inline constexpr unsigned digit_values = 1U << digit_bits;
inline constexpr unsigned search_threads = digit_values * warp_size;
inline constexpr std::size_t search_shared_floats = std::size_t{digit_values} * (search_threads + 1);

/// What a token adds to a sum: its weight if it is within both bounds, and otherwise 0.
struct TokenMeasure {
  Tempering tempering;
  RankedToken last{-FLT_MAX, FLT_MAX};
  float highest_logit = FLT_MAX;

  [[nodiscard]] __device__ float operator()(const RankedToken& token) const {
    return last.outranks(token) || token.logit > highest_logit ? 0 : tempering.weight(token.logit);
  }
};

/// The bits that a logit has in its own type, as a number that is larger for a larger logit.
struct LogitKeys {
  static constexpr unsigned sign = 1U << 31U;

  __device__ explicit LogitKeys(const ChunkedLogits& row) : bits{row.is_bf16 ? 16U : 32U} {}

  [[nodiscard]] __device__ unsigned of(float logit) const {
    const unsigned raw = __float_as_uint(logit + 0.0F);  // The sum turns -0 into 0, which it equals.
    return ((raw & sign) != 0 ? ~raw : raw | sign) >> (32 - bits);
  }
  [[nodiscard]] __device__ float logit_of(unsigned key) const {
    const bool is_positive = key >> (bits - 1) != 0;
    return __uint_as_float(is_positive ? (key << (32 - bits)) & ~sign : ~key << (32 - bits));
  }

  unsigned bits;
};

__device__ inline float sum_of_lower_lanes(float value) {
  float lower = 0;
  for (unsigned distance = 1; distance < warp_size; distance *= 2) {
    const float other = __shfl_xor_sync(0xFFFFFFFFU, value, static_cast<int>(distance));
    if ((lane() & distance) != 0) lower += other;
    value += other;
  }
  return lower;
}

struct Crossing {
  unsigned index;
  float remainder;  ///< The target, less the terms before that one.
};

/// The term at which a sum passes `target`. Each lane has `count` neighbouring terms. It is never a term of
/// 0, even if rounding leaves the whole sum short.
template <class Term>
__device__ Crossing cross_in_warp(int count, Term term, float target) {
  float own = 0;
#pragma unroll
  for (int i = 0; i < count; ++i) own += term(i);
  float before = sum_of_lower_lanes(own);
  float index = -1;
  float remainder = 0;
#pragma unroll
  for (int i = 0; i < count; ++i) {
    const float value = term(i);
    if (value > 0 && before <= target) {
      index = static_cast<float>(lane() * count + i);
      remainder = target - before;
    }
    before += value;
  }
  const float last = across_warp(index, Larger{});
  return {static_cast<unsigned>(fmaxf(last, 0)), across_warp(index == last ? remainder : 0, Plus{})};
}

/// The token at which the measure, summed by id, passes `target`. `sum_of(chunk)` is the measure of a chunk.
/// A whole warp must call it.
template <class ChunkSum>
__device__ float token_by_id(const ChunkedLogits& row, const TokenMeasure& measure, ChunkSum sum_of,
                             float target) {
  const auto per_lane = static_cast<int>((row.chunks + warp_size - 1) / warp_size);
  const auto chunk_term = [&](int i) {
    const unsigned chunk = lane() * per_lane + i;
    return chunk < row.chunks ? sum_of(chunk) : 0.0F;
  };
  const Crossing chunk = cross_in_warp(per_lane, chunk_term, target);
  const LaneTokens own = row.read(chunk.index);
  const Crossing token =
      cross_in_warp(logits_per_lane, [&](int i) { return measure(own[i]); }, chunk.remainder);
  return static_cast<float>(chunk.index * logits_per_chunk + token.index);
}

/// The sum of `sum_of(chunk)` over all chunks. A whole warp must call it.
template <class ChunkSum>
__device__ float sum_over_chunks(unsigned chunks, ChunkSum sum_of) {
  float own = 0;
  for (unsigned chunk = lane(); chunk < chunks; chunk += warp_size) own += sum_of(chunk);
  return across_warp(own, Plus{});
}

/// Writes the measure of each chunk to `sums`. The whole block must call it.
__device__ inline void measure_chunks(const ChunkedLogits& row, const TokenMeasure& measure, float* sums) {
  __syncthreads();  // Other warps may still be reading the last sums.
#pragma unroll 1
  for (unsigned chunk = warp_in_block(); chunk < row.chunks; chunk += digit_values) {
    float sum = 0;
    if (!measure.last.outranks(row.summaries[chunk].best)) {
      const LaneTokens own = row.read(chunk);
#pragma unroll
      for (int i = 0; i < logits_per_lane; ++i) sum += measure(own[i]);
      sum = across_warp(sum, Plus{});
    }
    if (lane() == 0) sums[chunk] = sum;
  }
  __syncthreads();
}

/// The measure of each value of the digit at `shift`, among the keys that have the higher digits of `prefix`.
/// It is in shared memory until the next call. The whole block must call it.
__device__ inline const float* measure_digits(const ChunkedLogits& row, const TokenMeasure& measure,
                                              unsigned prefix, unsigned shift) {
  const LogitKeys keys{row};
  // Each thread has a column of sums to itself, so none needs an atomic.
  float* columns = shared_floats();
  float* totals = columns + std::size_t{digit_values} * search_threads;
  for (unsigned digit = 0; digit < digit_values; ++digit) columns[digit * search_threads + threadIdx.x] = 0;
#pragma unroll 1
  for (unsigned chunk = warp_in_block(); chunk < row.chunks; chunk += digit_values) {
    const RankedToken best = row.summaries[chunk].best;
    if (keys.of(best.logit) < prefix || measure.last.outranks(best)) continue;
    const LaneTokens own = row.read(chunk);
#pragma unroll
    for (int i = 0; i < logits_per_lane; ++i) {
      const unsigned digit = (keys.of(own.logits[i]) ^ prefix) >> shift;
      if (digit < digit_values) columns[digit * search_threads + threadIdx.x] += measure(own[i]);
    }
  }
  __syncthreads();
  float total = 0;
  for (unsigned thread = lane(); thread < search_threads; thread += warp_size)
    total += columns[warp_in_block() * search_threads + thread];
  total = across_warp(total, Plus{});
  if (lane() == 0) totals[warp_in_block()] = total;
  __syncthreads();
  return totals;
}

/// The token at which the measure, summed from the likeliest token down, reaches `target`. It overwrites
/// `sums`, a float for each chunk. The whole block must call it.
__device__ inline RankedToken token_by_rank(const ChunkedLogits& row, const TokenMeasure& measure,
                                            float target, float* sums) {
  const LogitKeys keys{row};
  unsigned key = 0;
#pragma unroll 1
  for (unsigned unknown = keys.bits; unknown > 0; unknown -= digit_bits) {
    const float* totals = measure_digits(row, measure, key, unknown - digit_bits);
    unsigned found = 0;
    float left = target;
#pragma unroll 1
    for (unsigned digit = digit_values; digit-- > 0;) {
      if (totals[digit] == 0) continue;
      found = digit;
      target = left;
      left -= totals[digit];
      if (left <= 0) break;
    }
    key |= found << (unknown - digit_bits);
  }

  // The tokens that have this logit rank by id.
  const float logit = keys.logit_of(key);
  const float ties_before = fmaxf(ceilf(target / measure.tempering.weight(logit)) - 1, 0);
  const TokenMeasure ties{
      {logit, 0}, {logit, logit == measure.last.logit ? measure.last.id : FLT_MAX}, logit};
  measure_chunks(row, ties, sums);
  return {logit, token_by_id(row, ties, [&](unsigned chunk) { return sums[chunk]; }, ties_before)};
}

}  // namespace troupe::gpu::kernels
